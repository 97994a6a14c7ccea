"""Selection of one plan for a job from its requirements and the catalogue."""
