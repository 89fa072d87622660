"""What the planner is told of the world today."""

from dataclasses import dataclass, field


@dataclass
class HostState:
    """Stored stages hold it without the fields that came later, so each new field needs a plain default."""

    no_sandbox: str | None = None
    """Why the sandbox does not work here; None if it does."""
    folder: str = ""
    code: dict[str, str | None] = field(default_factory=dict)
    """Today's digest of each source file that the run imported."""
    changed_code: list[str] = field(default_factory=list)
    drifted_code: list[str] = field(default_factory=list)
    """Changed source files that the checkpoint does not hold, so that today's will run."""
    uncaptured: list[str] = field(default_factory=list)
    """Files left out of the checkpoint that have changed since."""
    files: int | None = None
    python_is_gone: bool = False
    """Whether a fork runs on our own Python, for want of the recorded one."""
    obstacle: str | None = None
    """Why the program cannot be started here."""
    has_wall: bool = False
    """Whether the kernel can put a wall around `guard`."""
