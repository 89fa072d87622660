import pytest

from tests.support import programs
from tests.support.drills import Server


@pytest.fixture
def greet(project, sandboxed):
    """A scenario whose verifier and solution each hold a word that nothing else does."""
    programs.require_program("ssh")
    project.write(
        "greet/scenario.toml",
        """
        task = "Make greeting.txt say hello."
        hints = ["Use echo.", "Mind the spelling."]
        verify = 'sh "$VERIFIER/check.sh"'
        solution = 'sh "$SOLUTION/solve.sh"'
        """,
    )
    project.write("greet/workspace/greeting.txt", "go away\n")
    project.write("greet/verifier/check.sh", "grep -qx hello greeting.txt # verifier-marker\n")
    project.write("greet/solution/solve.sh", "echo hello > greeting.txt # solution-marker\n")


@pytest.fixture
def serve(project, greet):
    servers = []

    def start(*flags):
        servers.append(Server(project.folder, project.env, *flags))
        return servers[-1]

    yield start
    for server in servers:
        if server.process.returncode is None:
            server.stop()
