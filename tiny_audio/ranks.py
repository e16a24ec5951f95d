"""This process's place among those that torchrun or SLURM started."""

import os

from tiny_audio.errors import UserError

# SLURM's step variables, not SLURM_NTASKS: a batch script sets that too, for a process that srun never multiplied.
LAUNCHERS = (("RANK", "WORLD_SIZE", "LOCAL_RANK"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"))


def environment_rank() -> tuple[int, int]:
    """(rank, world size); (0, 1) without a launcher."""
    rank, world_size, _ = _place()
    return rank, world_size


def local_rank() -> int:
    """The rank among this machine's processes. Those that Lightning starts itself have LOCAL_RANK but no RANK."""
    own = os.environ.get("LOCAL_RANK", "")
    return int(own) if own.isdecimal() else _place()[2]


def _place() -> tuple[int, int, int]:
    for names in LAUNCHERS:
        if names[0] in os.environ and names[1] in os.environ:
            values = [os.environ.get(name, "0") for name in names]
            if not all(value.isdecimal() for value in values) or int(values[0]) >= int(values[1]):
                found = ", ".join(f"{name}={value}" for name, value in zip(names, values, strict=True))
                raise UserError(f"{found} is no place among processes. Launch with torchrun or srun, or unset them.")
            return int(values[0]), int(values[1]), int(values[2])
    return 0, 1, 0
