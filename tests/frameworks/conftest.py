import pytest

from tests.support.world import tool_results


@pytest.fixture(autouse=True)
def no_phoning_home(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")


@pytest.fixture
def play(world):
    """Give the model its next moves. A move may be a function of the tool results so far."""

    def set_moves(*moves):
        waiting = list(moves)

        def brain(request):
            move = waiting.pop(0)
            return move(tool_results(request)) if callable(move) else move

        world.brain = brain

    return set_moves
