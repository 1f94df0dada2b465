"""`make bench`. docs/cost.md and docs/performance.md have the method and the figures."""
