"""Self-contained pages. Each function returns the text of one HTML file."""

from runopsy_replay.views.html.reports import blame_page, experiment_page, replay_page
from runopsy_replay.views.html.timelines import diff_page, plan_page, run_page

__all__ = ["blame_page", "diff_page", "experiment_page", "plan_page", "replay_page", "run_page"]
