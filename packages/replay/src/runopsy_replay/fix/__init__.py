"""From a bug to its first bad commit and a verified patch, in stages that are calls of a recorded run."""
