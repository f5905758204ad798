"""How weights are updated: optimizers, schedules, mixed precision and frozen parts."""
