"""What every picture shares."""

# Okabe and Ito's colours, which colour-blind readers can tell apart, without the yellow that is lost on white.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]


def short_number(value: float) -> str:
    """1500000 is 1.5M."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
