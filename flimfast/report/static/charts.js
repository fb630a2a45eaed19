// Curve panels, drawn by uPlot. Sizes are multiplied by `k`, to draw a sharper copy for saving.

const gaps = (values) => Array.from(values, (value) => (Number.isFinite(value) ? value : null));
const superscript = (power) => [...String(power)].map((c) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[c] ?? "⁻").join("");

function axis(label, k, more = {}) {
  return {
    label, stroke: INK, font: font(Math.round(13 * k)).trim(), labelFont: font(Math.round(14 * k)).trim(),
    size: 46 * k, labelSize: 18 * k, gap: 3 * k, space: 44 * k, grid: { show: false },
    ticks: { stroke: INK, width: k, size: 4 * k },
    values: (_, ticks) => ticks.map((t) => (Math.abs(t) >= 1e5 || (t && Math.abs(t) < 1e-3) ? t.toExponential(1) : short(t))),
    ...more,
  };
}

function decades(label, k, more = {}) {
  const power = (tick) => Math.round(Math.log10(tick));
  const text = (tick) => (Math.abs(Math.log10(tick) - power(tick)) < 1e-6 ? `10${superscript(power(tick))}` : "");
  return axis(label, k, { filter: (_, ticks) => ticks, values: (_, ticks) => ticks.map(text), ...more });
}

const line = (label, stroke, width, k, more = {}) => ({ label, stroke, width: width * k, points: { show: false }, ...more });

// Calls draw(pen, x, y, box) with a pen in page units, and x and y that map values to them.
function overlay(k, draw) {
  return (plot) => {
    const unit = k * devicePixelRatio, { left, top, width, height } = plot.bbox;
    const box = { left: left / unit, top: top / unit, right: (left + width) / unit, bottom: (top + height) / unit };
    plot.ctx.save();
    plot.ctx.scale(unit, unit);
    plot.ctx.setLineDash([]);
    Object.assign(plot.ctx, { font: font(13), fillStyle: INK, strokeStyle: INK, lineWidth: 1, textBaseline: "middle" });
    draw(plot.ctx, (v) => plot.valToPos(v, "x", true) / unit, (v, scale = "y") => plot.valToPos(v, scale, true) / unit, box);
    plot.ctx.restore();
  };
}

function chart(parent, title, k, data, { under = () => {}, over = () => {}, key = [], ...options }) {
  const clear = overlay(k, (pen, ...place) => {
    pen.fillStyle = "#fff";
    pen.fillRect(0, 0, WIDTH, HEIGHT);
    under(pen, ...place);
  });
  const finish = overlay(k, (pen, x, y, box) => {
    pen.strokeRect(box.left, box.top, box.right - box.left, box.bottom - box.top);
    pen.textAlign = "right";
    key.forEach(([name, colour], i) => {
      pen.fillStyle = colour;
      pen.fillRect(box.right - 28, box.top + 14 + 18 * i, 20, 3);
      pen.fillStyle = INK;
      pen.fillText(name, box.right - 34, box.top + 16 + 18 * i);
    });
    over(pen, x, y, box);
    drawTitle(pen, title, box.left, WIDTH - box.left - 4);
  });
  const fixed = {
    width: Math.floor(WIDTH * k), height: Math.floor(HEIGHT * k), padding: [34 * k, 14 * k, 2 * k, 2 * k], pxAlign: 0,
    legend: { show: false }, cursor: { points: { show: false }, y: false },
    hooks: { drawClear: [clear], draw: [finish] },
  };
  return new uPlot({ ...fixed, ...options }, data, parent);
}

// The residuals have their own scale in the lowest quarter of the same chart.
function decayChart(parent, panel, k) {
  const { time, counts, model, irf, residuals } = panel.arrays, [blue, red] = report.curveColours;
  const [floor, top] = panel.facts.limits, share = residuals ? 0.25 : 0;
  const above = (values) => gaps(values.map((value) => (value >= floor ? value : NaN)));
  const dots = { paths: () => null, points: { show: true, size: (time.length > 1024 ? 1.5 : 3) * k, width: 0, fill: blue } };
  const curves = [
    irf && [above(irf), line("IRF", "#9aa5af", 1.2, k)],
    [above(counts), line("Data", blue, 1, k, model ? dots : {})],
    model && [above(model), line("Fit", red, 1.5, k)],
  ].filter(Boolean);
  const key = curves.map(([, series]) => [series.label, series.stroke]);
  const scales = { x: { time: false }, y: { distr: 3, range: () => [floor * (floor / top) ** (share / (1 - share)), top] } };
  const powers = [];
  for (let power = Math.ceil(Math.log10(floor * 1.2)); 10 ** power < top; power++) powers.push(10 ** power);
  const axes = [axis("Time (ns)", k, { size: 26 * k }), decades("", k, { splits: () => powers })];
  const largest = gaps(residuals ?? []).reduce((most, value) => Math.max(most, Math.abs(value)), 3);
  if (residuals) {
    curves.push([gaps(residuals), line("Residuals", blue, 0.8, k, { scale: "r" })]);
    scales.r = { range: () => [-1.15 * largest, 1.15 * largest * (2 / share - 1)] };
  }
  const over = (pen, x, y, box) => {
    const split = box.bottom - share * (box.bottom - box.top);
    const upright = (text, middle) => {
      pen.save();
      pen.translate(14, middle);
      pen.rotate(-Math.PI / 2);
      Object.assign(pen, { font: font(14), textAlign: "center" });
      pen.fillText(text, 0, 0);
      pen.restore();
    };
    upright("Counts", (box.top + split) / 2);
    if (!residuals) return;
    upright("Residuals (σ)", (split + box.bottom) / 2);
    pen.fillRect(box.left, split - 0.5, box.right - box.left, 1);
    pen.fillRect(box.left, y(0, "r") - 0.2, box.right - box.left, 0.4);
    for (const tick of [-1, 0, 1].map((side) => side * roundDown(largest * 0.9))) {
      pen.fillRect(box.left - 4, y(tick, "r") - 0.5, 4, 1);
      pen.fillText(short(tick), box.left - 7, y(tick, "r"));
    }
  };
  const series = [{}, ...curves.map(([, each]) => each)];
  return chart(parent, panel.title, k, [gaps(time), ...curves.map(([values]) => values)], { scales, axes, series, key, over });
}

function histogramChart(parent, panel, k) {
  const { centres, density } = panel.arrays, [low, high] = limitsOf(panel), unit = panel.facts.unit;
  const half = (centres[1] - centres[0]) / 2;
  const under = (pen, x, y) => {
    centres.forEach((centre, i) => {
      pen.fillStyle = `rgb(${lifetimeColour((centre - low) / (high - low))})`;
      pen.fillRect(x(centre - half), y(density[i]), x(centre + half) - x(centre - half) + 0.4, y(0) - y(density[i]));
    });
  };
  const range = [Math.min(low, centres[0] - half), Math.max(high, centres.at(-1) + half)];
  return chart(parent, "Histogram", k, [gaps(centres), gaps(density)], {
    under, cursor: { show: false },
    scales: { x: { time: false, range: () => range }, y: { range: (_, least, most) => [0, 1.06 * most || 1] } },
    axes: [axis(withUnit(panel.facts.quantity, unit), k, { size: 26 * k }), axis(unit ? `Share of photons per ${unit}` : "Density of photons", k)],
    series: [{}, line("", INK, 0, k)],
  });
}

function phasorChart(parent, panel, k) {
  const [left, right, bottom, top] = panel.facts.extent;
  // G and S must have the same scale, so the narrower range is widened to the plot's shape.
  const shape = (HEIGHT - 80) / (WIDTH - 80), span = Math.max(right - left, (top - bottom) / shape);
  const under = (pen, x, y, box) => {
    pen.drawImage(paint(panel), x(left), y(top), x(right) - x(left), y(bottom) - y(top));
    pen.beginPath();
    pen.arc(x(0.5), y(0), x(0.5) - x(0), Math.PI, 0);
    pen.closePath();
    pen.stroke();
    const mark = (g, s, radius, colour) => {
      pen.beginPath();
      pen.arc(x(g), y(s), radius, 0, 2 * Math.PI);
      pen.fillStyle = colour;
      pen.fill();
      pen.stroke();
      pen.fillStyle = INK;
    };
    Object.assign(pen, { textAlign: "center", font: font(12) });
    for (const [lifetime, g, s] of panel.facts.ticks) {
      mark(g, s, 1.8, INK);
      const outward = g < 0.12 || g > 0.88 ? -1 : 1;
      pen.fillText(`${short(lifetime)} ns`, x(g) + outward * 50 * (g - 0.5), y(s) - outward * 24 * s);
    }
    panel.facts.centres.forEach(([g, s], i) => mark(g, s, 4, labelColour(i + 1)));
    Object.assign(pen, { textAlign: "right", font: font(13) });
    if (panel.facts.frequency) pen.fillText(`${short(panel.facts.frequency)} MHz`, box.right - 8, box.top + 16);
  };
  return chart(parent, panel.title, k, [[left, right], [bottom, top]], {
    under, cursor: { show: false },
    scales: { x: { time: false, range: () => [left, left + span] }, y: { range: () => [bottom, bottom + span * shape] } },
    axes: [axis("G", k, { size: 26 * k }), axis("S", k)],
    series: [{}, line("", INK, 0, k)],
  });
}

function curvesChart(parent, panel, k) {
  const { names, marks, log, x_label, y_label } = panel.facts;
  const series = names.map((name, i) => line(name, report.curveColours[i % report.curveColours.length], 1.6, k));
  const curves = names.map((_, i) => gaps(panel.arrays[`y${i}`].map((y) => (log && y <= 0 ? NaN : y))));
  const over = (pen, x, y, box) => {
    pen.setLineDash([4, 3]);
    Object.entries(marks).forEach(([name, at], i) => {
      if (x(at) < box.left || x(at) > box.right) return;
      const leftHalf = x(at) < (box.left + box.right) / 2;
      pen.beginPath();
      pen.moveTo(x(at), box.top);
      pen.lineTo(x(at), box.bottom);
      pen.stroke();
      pen.textAlign = leftHalf ? "left" : "right";
      pen.fillText(`${name} ${short(at)}`, x(at) + (leftHalf ? 5 : -5), box.top + 22 + 18 * (names.length + i));
    });
  };
  return chart(parent, panel.title, k, [gaps(panel.arrays.x), ...curves], {
    over, key: names.length > 1 ? series.map(({ label, stroke }) => [label, stroke]) : [],
    scales: { x: { time: false }, y: { distr: log ? 3 : 1 } },
    axes: [axis(x_label, k, { size: 26 * k }), (log ? decades : axis)(y_label, k)],
    series: [{}, ...series],
  });
}

const CHARTS = { decay: decayChart, histogram: histogramChart, phasor: phasorChart, curves: curvesChart };
