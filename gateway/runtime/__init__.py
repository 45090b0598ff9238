"""A request's context and a run's life: start, follow, cancel, checkpoint, recover."""
