"""The step protocol, and running steps: in order, or shared among tasks."""
