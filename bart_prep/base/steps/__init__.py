"""Running steps: in order, or shared among tasks."""
