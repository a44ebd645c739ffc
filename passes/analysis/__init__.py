"""Analyses: functions from IR to facts about it."""
