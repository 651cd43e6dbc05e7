"""Times a whole chain from its kernels' own control logic. See docs/simulation.md."""

from gradchain.sim.timed.results import Simulation
from gradchain.sim.timed.running import Progress, simulate

__all__ = ["Progress", "Simulation", "simulate"]
