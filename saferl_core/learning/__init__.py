"""Objectives and the learners that minimise them."""
