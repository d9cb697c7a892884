"""The README's plot. It has a white card of its own, so that it reads the same on a dark page."""

OURS, OTHERS, STALE, INK = "#0b7a5c", "#98a2ad", "#b3261e", "#1f2328"
ROW_INCHES, TITLE_ROWS = 0.25, 1.6


def draw(tables, path):
    """`tables` has a panel for each scenario: its results by contender."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    heights = [len(results) for results in tables.values()]
    with rc_context({"font.size": 10, "svg.hashsalt": "real-sites", "text.color": INK, "ytick.labelcolor": INK}):
        inches = (sum(heights) + TITLE_ROWS * (len(heights) + 1)) * ROW_INCHES
        figure = Figure(figsize=(8.5, inches), layout="constrained", facecolor="white")
        figure.get_layout_engine().set(w_pad=0.15, h_pad=0.08)
        figure.suptitle("Requests a second, and stale responses. Each panel has its own scale.")
        panels = figure.subplots(len(tables), height_ratios=heights, squeeze=False).flat
        for axes, (scenario, results) in zip(panels, tables.items(), strict=True):
            _draw_panel(axes, scenario.title, results)
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _draw_panel(axes, title, results):
    names = [contender.name.replace("`", "") for contender in results]
    rates = [result.per_second for result in results.values()]
    bars = axes.barh(names, rates, height=0.72, color=[OURS if "resicache" in name else OTHERS for name in names])
    axes.bar_label(bars, [f"{rate:,.0f}" for rate in rates], padding=4)
    for row, result in enumerate(results.values()):
        style = {"color": STALE, "fontweight": "bold"} if result.stale else {}
        axes.text(
            1, row, f"{result.stale:,} stale", transform=axes.get_yaxis_transform(), ha="right", va="center", **style
        )
    axes.set_title(title, loc="left", fontweight="bold", fontsize=10.5)
    axes.set(xticks=[], xlim=(0, max(rates) * 1.35), ylim=(len(names) - 0.5, -0.5))
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
