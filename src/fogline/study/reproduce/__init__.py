"""Redrawing the papers' figures, and judging their claims on what was just measured."""
