"""The only file that calls LLVM: IR text in, machine code or assembly out."""

import ctypes
import functools
import os
import platform
import sys
import threading
import weakref
from typing import Any

import llvmlite.binding as llvm

from itolab.engine.llvm.target import Target

_IS_X86_LINUX = (sys.platform, platform.machine()) == ("linux", "x86_64")

compiling = threading.Lock()
"""Held so that threads which need the same code compile it once, and so that no fork interrupts them."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire, after_in_parent=compiling.release, after_in_child=compiling.release
    )


@functools.cache
def host() -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the processor's name then implies them
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _machine(target: Target, **options: Any) -> Any:
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, **options
    )


def _module(text: str, target: Target, machine: Any) -> Any:
    # A context of its own frees the module's types and constants along with it.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    return module


def _dispose(engine: Any, context: Any) -> None:
    """In this order. Left to a garbage cycle, the context may go first, which crashes the process."""
    engine.close()
    context.close()


class MachineCode:
    """A compiled function of integers and addresses. Calling it releases the GIL.

    If it ``has_variables`` on the stack, they are first moved to registers.
    """

    def __init__(
        self, text: str, name: str, arity: int, target: Target, *, has_variables: bool = False
    ) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # Compact code reads its constants by 32-bit offsets, so llvmlite's memory manager must keep the two
        # together. That leaves no room to call libm, as older processors do for floor.
        is_compact = _IS_X86_LINUX and target.has_fma
        placement = {"codemodel": "small", "reloc": "pic"} if is_compact else {}
        # The engine takes ownership of the machine, so sharing one would abort the process.
        machine = _machine(target, jit=True, **placement)
        module = _module(text, target, machine)
        if has_variables:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        self._engine = llvm.create_mcjit_compiler(module, machine, use_lmm=is_compact or None)
        weakref.finalize(self, _dispose, self._engine, module._context).atexit = False
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address(name)
        self._function = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(self.address)

    def __call__(self, *arguments: int) -> int:
        result: int = self._function(*arguments)
        return result


def assembly(text: str, target: Target) -> str:
    """The assembly, or for an NVIDIA target the PTX, of a module. Any target that LLVM knows will do."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = _machine(target)
    return str(machine.emit_assembly(_module(text, target, machine)))
