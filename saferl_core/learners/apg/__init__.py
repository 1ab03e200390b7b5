"""Analytic policy gradients: a learner that follows the gradient of its reward through a twin."""
