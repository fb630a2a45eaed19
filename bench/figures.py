"""One measured figure: a ratio to a peer, a time, or any other value with its target."""


def misses_target(row):
    lowest, highest = row.get("at_least"), row.get("at_most")
    return (lowest is not None and row["value"] < lowest) or (
        highest is not None and row["value"] > highest
    )


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{number(seconds / size)} {unit}"
    raise AssertionError


def amount(value, unit):
    return f"{number(value)}{'' if unit in ('x', '%') else ' '}{unit}".strip()


def target(row):
    limits = (("≥", row.get("at_least")), ("≤", row.get("at_most")))
    text = ", ".join(f"{sign} {amount(v, row['unit'])}" for sign, v in limits if v is not None)
    return f"{text} (missed)" if misses_target(row) else text


def describe(row):
    parts = [row["work"]]
    if "seconds" in row:
        parts.append(duration(row["seconds"]))
    if "peer" in row:
        parts.append(f"{row['peer']} {duration(row['peer_seconds'])}")
    if "value" in row:
        parts += [amount(row["value"], row["unit"]), target(row)]
    return " | ".join(filter(None, parts))
