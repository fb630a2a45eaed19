// The page: its table, thumbnails and one section for each input. Text is only ever set as text.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function unpack(contents) {
  const panels = contents.panels.map((panel) => {
    const arrays = Object.entries(panel.arrays).map(([name, { dtype, shape, data }]) => {
      const text = atob(data), bytes = new Uint8Array(text.length);
      for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
      return [name, Object.assign(dtype === "u1" ? bytes : new Float32Array(bytes.buffer), { shape })];
    });
    return { ...panel, arrays: Object.fromEntries(arrays) };
  });
  return { ...contents, panels };
}

// A script's load event follows right on its code, so `received` is that script's.
let received;
const flimfast = { receive: (contents) => (received = contents) };

function load(input) {
  if (input.contents) return Promise.resolve(unpack(input.contents));
  return new Promise((resolve, reject) => {
    received = undefined;
    const script = element("script", { src: `${input.url}/panels.js` });
    script.onload = script.onerror = () => {
      script.remove();
      received ? resolve(unpack(received)) : reject(new Error("Its panels are missing. Keep this page beside the result folders."));
      received = undefined;
    };
    document.head.append(script);
  });
}

async function sharpCopy(panel, input) {
  if (!CHARTS[panel.kind]) return new Promise((resolve) => imagePanel(panel, input.pixelSize, 4).toBlob(resolve));
  const plot = CHARTS[panel.kind](element("div"), panel, 4 / devicePixelRatio);
  await new Promise((resolve) => setTimeout(resolve)); // uPlot draws after the current task
  const picture = await new Promise((resolve) => plot.ctx.canvas.toBlob(resolve));
  plot.destroy();
  return picture;
}

let plots = [];

// Panels shrink a little where that fills the rows evenly, and one alone is shown larger.
function sizeFor(count) {
  const room = document.getElementById("details").clientWidth - 16;
  const across = Math.ceil(count / Math.ceil(count / Math.max(1, Math.floor(room / (0.74 * WIDTH)))));
  return Math.min((room / across - 10) / WIDTH, count === 1 ? 1.3 : 1);
}

function figure(panel, input, size) {
  const made = element("figure", { role: "img", ariaLabel: panel.title, className: panel.kind });
  if (CHARTS[panel.kind]) plots.push(CHARTS[panel.kind](made, panel, size));
  else made.append(imagePanel(panel, input.pixelSize, Math.max(2, devicePixelRatio)));
  made.style.width = `${WIDTH * size}px`;
  const copy = () => navigator.clipboard.write([new ClipboardItem({ "image/png": sharpCopy(panel, input) })]);
  const save = async () => {
    const href = URL.createObjectURL(await sharpCopy(panel, input));
    element("a", { href, download: `${input.name} ${panel.kind}.png` }).click();
  };
  const buttons = [element("button", { onclick: save }, "Save PNG")];
  if (navigator.clipboard) buttons.unshift(element("button", { onclick: copy }, "Copy"), " ");
  made.append(element("div", { className: "tools" }, ...buttons));
  return made;
}

const pairs = (values) =>
  element("dl", {}, ...values.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));

function dataTable({ name, count, columns, rows }) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((text) => element(tag, {}, text)));
  const table = element("table", {}, element("thead", {}, row("th", columns)), element("tbody", {}, ...rows.map((cells) => row("td", cells))));
  const title = `${name}.csv${count > rows.length ? ` (the first ${rows.length} of ${count} rows)` : ""}`;
  return element("details", { open: rows.length <= 12 }, element("summary", {}, title), element("div", { className: "scroll" }, table));
}

async function section(number) {
  const input = report.inputs[number];
  const links = ["result.json", ...input.files].flatMap((name) => [" ", element("a", { href: `${input.url}/${name}` }, decodeURIComponent(name))]);
  const made = element("section", { id: `input-${number}` },
    element("h2", {}, input.name, element("span", { className: "muted" }, ` · ${input.command}`)),
    element("p", { className: "muted files" }, input.path, ...links));
  const contents = await load(input).catch((error) => {
    made.append(element("p", { className: "flag" }, error.message));
    return { panels: [], tables: [] };
  });
  for (const channel of input.channels) {
    const own = contents.panels.filter((panel) => panel.channel === channel.number);
    const shown = own.flatMap((panel) => (panel.kind === "lifetime" ? [panel, { ...panel, kind: "histogram" }] : [panel]));
    if (input.channels.length > 1) made.append(element("h3", {}, `Channel ${channel.number}`));
    made.append(
      ...channel.flags.map((text) => element("p", { className: "flag" }, text)),
      ...channel.notes.map((text) => element("p", { className: "note" }, text)),
      element("div", { className: "panels" }, ...shown.map((panel) => figure(panel, input, sizeFor(shown.length)))),
      pairs(channel.values));
  }
  made.append(...contents.tables.map(dataTable), element("details", {}, element("summary", {}, "Settings"), pairs(report.settings[input.settings])));
  return made;
}

const rows = [...document.querySelectorAll("#results tr")];
const chosen = () => Math.min(Number(location.hash.match(/^#input-(\d+)$/)?.[1] ?? 0), report.inputs.length - 1);
let showing = Promise.resolve();

// A small batch shows every input, and a large one the input that was chosen in the table.
function show() {
  return (showing = showing.then(async () => {
    const earlier = plots;
    plots = [];
    const numbers = report.showAll ? report.inputs.keys() : [chosen()];
    document.getElementById("details").replaceChildren(...(await Promise.all([...numbers].map(section))));
    earlier.forEach((plot) => plot.destroy());
  }));
}

function sketch({ arrays: { counts }, facts: { limits: [low, high] } }) {
  const canvas = newCanvas(112, 112), pen = canvas.getContext("2d");
  counts.forEach((count, i) => pen.lineTo((112 * i) / counts.length, (112 * Math.log(high / Math.max(count, low))) / Math.log(high / low)));
  Object.assign(pen, { strokeStyle: report.curveColours[0], lineWidth: 3 }).stroke();
  return canvas;
}

async function thumbnail(row) {
  const { panels } = await load(report.inputs[row.dataset.input]).catch(() => ({ panels: [] }));
  const first = (kind) => panels.find((panel) => panel.kind === kind && panel.channel === Number(row.dataset.channel));
  const panel = ["labels", "lifetime", "intensity", "decay"].map(first).find(Boolean);
  if (!panel) return;
  const pixels = panel.kind === "decay" ? sketch(panel) : paint(panel), fit = 112 / Math.max(pixels.width, pixels.height);
  const small = newCanvas(Math.max(pixels.width * fit, 8), Math.max(pixels.height * fit, 8));
  Object.assign(small.getContext("2d"), { imageSmoothingEnabled: fit < 1 }).drawImage(pixels, 0, 0, small.width, small.height);
  row.cells[0].replaceChildren(element("img", { src: small.toDataURL(), alt: panel.title }));
}

const inView = new IntersectionObserver((changes) => {
  for (const { target } of changes.filter((change) => change.isIntersecting)) {
    inView.unobserve(target);
    thumbnail(target);
  }
});
const drawThumbnails = () => rows.forEach((row, i) => (i < 24 ? thumbnail(row) : inView.observe(row)));

function sortBy(header) {
  const direction = header.ariaSort === "ascending" ? -1 : 1, words = new Intl.Collator("en", { numeric: true });
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = direction > 0 ? "ascending" : "descending";
  const keyed = rows.map((row) => [row.cells[header.cellIndex].textContent.trim(), row]);
  const number = (text) => Number(text.replaceAll(",", ""));
  keyed.sort(([a], [b]) => !a - !b || direction * (number(a) - number(b) || words.compare(a, b)));
  document.getElementById("results").append(...keyed.map(([, row]) => row));
}

function scaleControl([quantity, scale]) {
  const fields = scale.limits.map((value, i) => element("input", { type: "number", step: "any", value, ariaLabel: i ? "high" : "low" }));
  const onchange = () => {
    const [low, high] = fields.map((field) => field.valueAsNumber);
    if (!(low < high)) return;
    scale.limits = [low, high];
    drawThumbnails();
    show();
  };
  return element("span", { onchange }, `${quantity}: colours from `, fields[0], " to ", fields[1], ` ${scale.unit}`);
}

for (const header of document.querySelectorAll("#inputs th")) {
  Object.assign(header, { tabIndex: 0, onclick: () => sortBy(header), onkeydown: ({ key }) => key === "Enter" && sortBy(header) });
}
document.getElementById("results").onclick = async ({ target }) => {
  const picked = target.closest("tr");
  rows.forEach((row) => row.classList.toggle("chosen", row.dataset.input === picked.dataset.input));
  location.hash = `input-${picked.dataset.input}`;
};
document.getElementById("filter").oninput = ({ target }) => {
  for (const row of rows) row.hidden = !report.inputs[row.dataset.input].path.toLowerCase().includes(target.value.toLowerCase());
};
document.getElementById("controls").append(...Object.entries(report.scales).map(scaleControl));
const goToChosen = () => location.hash && document.getElementById(`input-${chosen()}`)?.scrollIntoView();
onhashchange = () => report.showAll || show().then(goToChosen);
drawThumbnails();
show().then(goToChosen);
