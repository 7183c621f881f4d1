"""The ladder of checks that proves a series: one module a rung."""
