"""Adapters for agent frameworks. Each imports its framework, which the caller installs."""
