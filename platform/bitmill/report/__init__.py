"""A folder of runs: `analysis` compares them, `render` words and draws that, and `dashboard` serves it."""
