"""The verbs: plan a run or a sweep, and pick its host."""
