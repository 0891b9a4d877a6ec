"""Where one process of a job runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Process:
    device: str = "cpu"
    rank: int = 0
    world_size: int = 1
    cores: int = 1
    """This process's share of the machine's."""

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    @property
    def is_main(self) -> bool:
        return self.rank == 0
