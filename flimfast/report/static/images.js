// Image panels, each on one canvas with its title and scales, so that a copy is complete.
"use strict";

const WIDTH = 440, HEIGHT = 400, INK = "#1b232b";
const font = (size, weight = "") => `${weight} ${size}px Helvetica, Arial, sans-serif`;
const short = (value) => String(Number(value.toPrecision(4)));
const withUnit = (name, unit) => (unit ? `${name} (${unit})` : name);
const labelColour = (label) => report.labelColours[(label - 1) % report.labelColours.length];
const LABELS = report.labelColours.map((hex) => [1, 3, 5].map((i) => parseInt(hex.substr(i, 2), 16)));
const BRIGHTNESS = Array.from({ length: 256 }, (_, level) => (level / 255) ** report.gamma);

const limitsOf = (panel) => (report.scales[panel.facts.quantity] ?? panel.facts).limits;

function lifetimeColour(share) {
  const index = 3 * Math.round(255 * Math.min(Math.max(share, 0), 1));
  return report.lifetimeColours.slice(index, index + 3);
}

function newCanvas(width, height) {
  return Object.assign(document.createElement("canvas"), { width, height });
}

// Returns the panel's pixels as a canvas of their own size.
function paint(panel) {
  const { levels, values, labels } = panel.arrays;
  const [height, width] = (levels ?? labels).shape;
  const image = new ImageData(width, height);
  const [low, high] = panel.kind === "lifetime" ? limitsOf(panel) : [0, 1];
  const label = (i) => (labels[i] ? LABELS[(labels[i] - 1) % LABELS.length] : [0, 0, 0]);
  for (let i = 0; i < width * height; i++) {
    let colour = [255, 255, 255], brightness = 1, opacity = 1;
    if (panel.kind === "intensity") brightness = levels[i] / 255;
    else if (panel.kind === "labels") colour = label(i);
    else if (panel.kind === "lifetime" && !Number.isFinite(values[i])) brightness = 0;
    else if (panel.kind === "lifetime") {
      colour = lifetimeColour((values[i] - low) / (high - low));
      brightness = BRIGHTNESS[levels[i]];
    } else if (labels) {
      colour = label(i);
      opacity = levels[i] ? 0.12 + (0.88 * levels[i]) / 255 : 0;
    } else {
      colour = lifetimeColour(levels[i] / 255);
      opacity = levels[i] / 48;
    }
    for (let c = 0; c < 3; c++) image.data[4 * i + c] = colour[c] * brightness;
    image.data[4 * i + 3] = 255 * opacity;
  }
  const canvas = newCanvas(width, height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// The largest of 1, 2 and 5 times a power of ten that does not pass the limit.
function roundDown(limit) {
  const power = 10 ** Math.floor(Math.log10(limit));
  return power * [5, 2, 1].find((step) => step * power <= limit * 1.0001);
}

function drawTitle(pen, title, left, room) {
  Object.assign(pen, { font: font(15, "bold"), fillStyle: INK, textAlign: "left", textBaseline: "middle" });
  pen.fillText(title, left, 16, room);
}

function drawColourBar(pen, panel, left, top, height) {
  const lifetimes = panel.kind === "lifetime";
  const [low, high] = lifetimes ? limitsOf(panel) : panel.facts.limits;
  const ramp = pen.createLinearGradient(0, top + height, 0, top);
  for (let share = 0; share <= 1; share += 1 / 64) {
    ramp.addColorStop(share, `rgb(${lifetimes ? lifetimeColour(share) : Array(3).fill(255 * share)})`);
  }
  Object.assign(pen, { fillStyle: ramp, strokeStyle: INK, lineWidth: 0.6 });
  pen.fillRect(left, top, 13, height);
  pen.strokeRect(left, top, 13, height);
  Object.assign(pen, { fillStyle: INK, font: font(13), textAlign: "left" });
  const step = roundDown((high - low) / 3.5);
  let widest = 0;
  for (let tick = Math.ceil(low / step - 1e-6); tick * step <= high + step * 1e-6; tick++) {
    const y = top + (height * (high - tick * step)) / (high - low);
    const text = high >= 1e5 ? (tick * step).toExponential(1) : (tick * step).toFixed(Math.max(0, -Math.floor(Math.log10(step))));
    pen.fillRect(left + 13, y - 0.4, 4, 0.8);
    pen.fillText(text, left + 19, y, 38);
    widest = Math.max(widest, Math.min(pen.measureText(text).width, 38));
  }
  pen.save();
  pen.translate(left + 30 + widest, top + height / 2);
  pen.rotate(-Math.PI / 2);
  Object.assign(pen, { font: font(14), textAlign: "center" });
  pen.fillText(panel.facts.unit === "ns" ? "Lifetime (ns)" : panel.facts.unit, 0, 0);
  pen.restore();
}

function drawLabelKey(pen, names, left, top) {
  Object.assign(pen, { font: font(13), textAlign: "left" });
  names.slice(0, 16).forEach((name, i) => {
    pen.fillStyle = labelColour(i + 1);
    pen.fillRect(left, top + 21 * i, 13, 13);
    pen.fillStyle = INK;
    pen.fillText(name, left + 18, top + 21 * i + 7, 54);
  });
}

function drawScaleBar(pen, micrometres, right, bottom, width) {
  const length = roundDown(micrometres / 4), drawn = (length / micrometres) * width;
  pen.save();
  Object.assign(pen, { fillStyle: "#fff", font: font(13, "bold"), textAlign: "center", shadowColor: "#000", shadowBlur: 4 });
  pen.fillRect(right - 16 - drawn, bottom - 14, drawn, 4);
  pen.fillText(`${short(length)} µm`, right - 16 - drawn / 2, bottom - 24);
  pen.restore();
}

// `zoom` is the number of canvas pixels to one of the page.
function imagePanel(panel, pixelSize, zoom) {
  const canvas = newCanvas(WIDTH * zoom, HEIGHT * zoom), pen = canvas.getContext("2d");
  canvas.style.width = "100%";
  pen.scale(zoom, zoom);
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, WIDTH, HEIGHT);
  const pixels = paint(panel), [tall, wide] = pixelSize ?? [1, 1];
  const fit = 354 / Math.max(pixels.width * wide, pixels.height * tall);
  const width = Math.max(pixels.width * wide * fit, 16), height = Math.max(pixels.height * tall * fit, 16);
  pen.imageSmoothingEnabled = width * zoom < pixels.width;
  pen.drawImage(pixels, 4, 34, width, height);
  drawTitle(pen, panel.title, 4, WIDTH - 8);
  if (panel.kind === "labels") drawLabelKey(pen, panel.facts.names, width + 12, 34);
  else drawColourBar(pen, panel, width + 12, 34, Math.max(height, 180));
  if (pixelSize && height > 60) drawScaleBar(pen, pixels.width * panel.facts.step * wide, 4 + width, 34 + height, width);
  return canvas;
}
