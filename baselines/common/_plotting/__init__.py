"""Finding runs, and turning their logs into curves and figures. Importing it loads no plotting library."""
