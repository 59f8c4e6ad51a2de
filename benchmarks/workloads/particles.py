"""A Lennard-Jones fluid at density 0.8 and temperature 1: cutoff 2.5, friction 1, steps of 0.005 by BAOAB.

Each call goes on from the last. itolab works in float64; OpenMM's CPU platform has only single-precision forces.
"""

from functools import partial

from harness import WORKERS, Workload

DENSITY, CUTOFF, DT = 0.8, 2.5, 0.005


def ours(n, steps, typed=False):
    import itolab as il

    if typed:
        system = il.particles.PairPotential(lambda r: 4 * (r**-12 - r**-6), n, DENSITY, CUTOFF)
    else:
        system = il.particles.LennardJones(n, DENSITY, CUTOFF)
    model, state = il.models.Langevin(system), None

    def run():
        nonlocal state
        result = il.simulate(model, [0, steps * DT], x0=state, dt=DT)
        state = result.x[0, -1]
        energy, temperature, _ = result.overview()
        return temperature.series[0, -1], energy.series[0, -1]

    for _ in range(max(1, 500 // steps)):  # the lattice melts
        run()
    return run


def openmm_context(n, density=DENSITY, cutoff=CUTOFF, temperature=1, dt=DT):
    import numpy as np
    import openmm as mm

    import itolab as il

    # With sigma in nm, epsilon in kJ/mol and mass in daltons all 1, the unit of time is a picosecond.
    lattice, kelvin = il.particles.LennardJones(n, density, cutoff), temperature / 0.00831446261815324
    system, force = mm.System(), mm.NonbondedForce()
    system.setDefaultPeriodicBoxVectors(*np.diag(lattice.box))
    force.setNonbondedMethod(mm.NonbondedForce.CutoffPeriodic)
    force.setCutoffDistance(cutoff)
    force.setUseDispersionCorrection(False)
    for _ in range(n):
        system.addParticle(1.0)
        force.addParticle(0.0, 1.0, 1.0)
    system.addForce(force)
    integrator = mm.LangevinMiddleIntegrator(kelvin, 1.0, dt)
    platform = mm.Platform.getPlatformByName("CPU")
    context = mm.Context(system, integrator, platform, {"Threads": str(WORKERS)})
    context.setPositions(lattice.lattice())
    context.setVelocitiesToTemperature(kelvin, 1)
    return context


def openmm(n, steps):
    import openmm as mm

    context = openmm_context(n)

    def run():
        context.getIntegrator().step(steps)
        state, unit = context.getState(getEnergy=True), n * mm.unit.kilojoule_per_mole
        return state.getKineticEnergy() / unit / 1.5, state.getPotentialEnergy() / unit

    for _ in range(max(1, 500 // steps)):
        run()
    return run


def fluid(n, steps, goals=None, typed=False):
    return Workload(
        f"{n:,} atoms, {steps:,} steps" + ", with the potential given as a function" * typed,
        {"itolab": partial(ours, n, steps, typed), "openmm": partial(openmm, n, steps)},
        goals or {},
        lambda result: "temperature {:.3f}, energy {:.3f}".format(*result),
    )


WORKLOADS = {
    "lj": fluid(4_000, 1_000, {"openmm": 2}),
    "lj-function": fluid(4_000, 1_000, typed=True),
    "lj-500": fluid(500, 2_000),
    "lj-20000": fluid(20_000, 200),
    "lj-100000": fluid(100_000, 100),
}
