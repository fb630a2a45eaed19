"""One measured figure: a ratio to a peer, a time, or any other value with its target."""

MISSED_TARGET = 10  # An exit status that pytest itself does not use.


def misses_target(row):
    lowest, highest = row.get("at_least"), row.get("at_most")
    return (lowest is not None and row["value"] < lowest) or (
        highest is not None and row["value"] > highest
    )


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{number(seconds / size)} {unit}"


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


def slowdowns(before, after, tolerance):
    """Return the pairs of rows of two runs whose ratio to the peer fell by more than this share.

    On the same hardware the times can be compared too, and a peer that got quicker is no slowdown.
    Nor is a lucky turn in the earlier run, so its median turn is the one to pass.
    """
    earlier = {(row["work"], row["peer"]): row for row in before["figures"] if "peer" in row}
    pairs = ((earlier.get((row["work"], row.get("peer"))), row) for row in after["figures"])
    least = 1 + tolerance / 2 if before["hardware"] == after["hardware"] else 0
    return [
        (old, new)
        for old, new in pairs
        if old
        and new["value"] < (1 - tolerance) * old["value"]
        and new["seconds"] > least * old["usual_seconds"]
    ]
