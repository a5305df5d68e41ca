"""Everything that knows Ray: an executor for tasks, and the source and the sink behind `shardfeed.ray`."""
