"""Tells whether an MPI launcher started this process, and loads the library that goes with it."""

import os
from contextlib import suppress
from functools import cache
from importlib import metadata

from gradchain.host.cluster.team import Team
from gradchain.hwgen.support.errors import InputError

_MPICH, _OPEN_MPI = "libmpi.so.12", "libmpi.so.40"
# The variable in which each launcher gives the job's size, and the libraries that can join such a job.
# An mpiexec inside a Slurm job sets its own and Slurm's, so Slurm's is last.
_LAUNCHERS = {
    "OMPI_COMM_WORLD_SIZE": (_OPEN_MPI,),
    "PMI_SIZE": (_MPICH,),
    "SLURM_STEP_NUM_TASKS": ("libmpi.so", _MPICH, _OPEN_MPI),
}
_OPT_OUT = "To let each process train by itself, set GRADCHAIN_MPI=0."


@cache
def launched_team() -> Team | None:
    """Returns all the job's ranks. With no launcher, or one process, it loads no MPI and returns None."""
    variable = next((name for name in _LAUNCHERS if name in os.environ), None)
    if not variable or os.environ[variable] == "1" or os.environ.get("GRADCHAIN_MPI") == "0":
        return None
    size = os.environ[variable]
    # mpi4py would take the library of the `mpich` wheel before the site's own.
    if bundled := _bundled_libraries():
        libraries = _LAUNCHERS[variable]
        fitting = bundled if _MPICH in libraries else []
        os.environ.setdefault("MPI4PY_LIBMPI", os.pathsep.join((*libraries, *fitting)))
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"This is one of {size} processes of a job, but MPI cannot be loaded ({cause}). "
            f"Install gradchain[mpi], and put the launcher's MPI library on LD_LIBRARY_PATH. {_OPT_OUT}"
        ) from None
    if str(MPI.COMM_WORLD.size) != size:
        raise InputError(
            f"The launcher started {size} processes, but {MPI.get_vendor()[0]} sees {MPI.COMM_WORLD.size}. "
            "Use that MPI's own mpiexec, give srun its --mpi option, or name the launcher's library in "
            f"MPI4PY_LIBMPI. {_OPT_OUT}"
        )
    return Team(MPI.COMM_WORLD, MPI.Get_processor_name())


def _bundled_libraries() -> list[str]:
    with suppress(metadata.PackageNotFoundError):
        files = metadata.files("mpich") or ()
        return [os.path.abspath(str(file.locate())) for file in files if file.name == _MPICH]
    return []
