"""Small files in each format, written from the formats' layouts and not by flimfast."""

import gzip
import io
import json
import struct
import zipfile
import zlib

import numpy as np

PICOHARP, HYDRAHARP_V1, GENERIC = 0x00010303, 0x00010304, 0x00010307
START, STOP, FRAME = 1, 2, 4


def decay(bins=64, peak=8, lifetime=10.0):
    time = np.arange(bins) - peak
    return np.where(time < 0, np.exp(-0.5 * time**2.0), np.exp(-np.abs(time) / lifetime))


def cube(*shape, peak=20.0, seed=0, dtype=np.uint16):
    """Poisson counts of one decay, under a random brightness."""
    random = np.random.default_rng(seed)
    brightness = peak * random.uniform(0.5, 1.0, (*shape[:-1], 1))
    return random.poisson(brightness * decay(shape[-1], shape[-1] // 8, shape[-1] / 6)).astype(
        dtype
    )


def sdt(path, blocks, *, window=10.0, sync=(0.0, 0.0), modules=None, packing=None, **fields):
    """Write a block for each array. `fields` go into the measurement's description."""
    from sdtfile.sdtfile import MEASURE_INFO, record_dtype

    info = b"*IDENTIFICATION\r\n  ID : \x04SPC Setup & Data File\x04\r\n*END\r\n"
    kinds = fields.pop("kinds", [0x60 if block.ndim > 2 else 0 for block in blocks])
    described = b""
    for block in blocks:
        settings = np.zeros((), record_dtype(MEASURE_INFO, 512))
        settings["adc_re"], settings["tac_r"], settings["tac_g"] = block.shape[-1], window * 5e-9, 5
        settings["StopInfo"]["min_sync_rate"], settings["StopInfo"]["max_sync_rate"] = sync
        if block.ndim > 2:
            settings["meas_mode"] = 13
            settings["image_y"], settings["image_x"] = block.shape[-3:-1]
        for name, value in fields.items():
            settings[name] = value
        described += settings.tobytes().ljust(512, b"\0")
    first = 42 + len(info) + len(described)
    head = (0x28F, 42, len(info), 0, 0, first, len(blocks), 0, 42 + len(info), len(blocks), 512)
    content = bytearray(struct.pack("<HIHIHIHIIHHHIHH", *head, 0x5555, 0, 0, 0) + info + described)
    for number, block in enumerate(blocks):
        raw, kind = block.tobytes(), kinds[number] | 1 | (0x100 if block.itemsize == 4 else 0)
        if packing == "zip":
            with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("data_block", raw)
            raw, kind = buffer.getvalue(), kind | 0x1000
        elif packing == "lz4":
            import lz4.frame

            raw, kind = lz4.frame.compress(raw), kind | 0x4000
        start, label = len(content) + 22, (modules[number] if modules else 0) << 24 | number + 1
        content += struct.pack(
            "<BBIIHHII", 0, 0, start, start + len(raw), kind, number, label, block.nbytes
        )
        content += raw
    path.write_bytes(content)
    return path


def t3_records(events, layout=PICOHARP):
    """Encode (time, channel, bin) photons and (time, None, bits) markers, in the order given."""
    wrap = 65536 if layout == PICOHARP else 1024
    records, wraps = [], 0
    for time, channel, value in events:
        while missing := time // wrap - wraps:
            step = min(missing, 1023) if layout == GENERIC else 1
            records.append(0xF0000000 if layout == PICOHARP else 0xFE000000 | step)
            wraps += step
        if layout == PICOHARP:
            records.append((15 if channel is None else channel + 1) << 28 | value << 16)
        else:
            records.append((64 | value) << 25 if channel is None else channel << 25 | value << 10)
        records[-1] |= time % wrap
    return np.array(records, "<u4")


def photons_of(curve):
    return np.repeat(np.arange(len(curve)), curve).tolist()


def scan_events(frames, *, channel=0, dwell=700, bidirectional=False, frame_marker=FRAME):
    """Scan a list of (y, x, bins) frames, with a pause for flyback after each line."""
    events, time = [], 10
    for frame in frames:
        for y, row in enumerate(frame):
            events.append((time, None, START))
            for curve in row[::-1] if bidirectional and y % 2 else row:
                bins = photons_of(curve)
                events += [(time + i * dwell // len(bins), channel, b) for i, b in enumerate(bins)]
                time += dwell
            events.append((time, None, STOP))
            time += 3 * dwell
        if frame_marker and len(frame) == len(frames[0]):
            events.append((time - 1, None, frame_marker))
    return events


def pq_header(magic, tags):
    content = magic.ljust(8, b"\0") + b"1.0.00\0\0"
    for name, values in tags.items():
        for index, value in enumerate(values) if isinstance(values, list) else [(-1, values)]:
            code, form = (0x20000008, "d") if isinstance(value, float) else (0x10000008, "q")
            content += struct.pack(f"<32siI{form}", name.encode(), index, code, value)
    return content + struct.pack("<32siIq", b"Header_End", -1, 0xFFFF0008, 0)


def ptu_header(count, *, layout=PICOHARP, image=None, bins=32.0, period=12.5, **tags):
    header = {
        "Measurement_Mode": 3,
        "Measurement_SubMode": 3 if image else 0,
        "MeasDesc_GlobalResolution": period * 1e-9,
        "MeasDesc_Resolution": period * 1e-9 / bins,
        "TTResult_NumberOfRecords": count,
        "TTResultFormat_TTTRRecType": layout,
        "TTResultFormat_BitsPerRecord": 32,
    }
    if image:
        header |= {"ImgHdr_Dimensions": 3, "ImgHdr_PixY": image[0], "ImgHdr_PixX": image[1]}
        header |= {"ImgHdr_LineStart": 1, "ImgHdr_LineStop": 2, "ImgHdr_Frame": 3}
    return pq_header(b"PQTTTR", header | tags)


def ptu(path, events, *, layout=PICOHARP, **header):
    records = t3_records(events, layout)
    path.write_bytes(ptu_header(len(records), layout=layout, **header) + records.tobytes())
    return path


def pt3(path, events, *, image=None, bins=32):
    records, header = t3_records(events), bytearray(728)
    header[:19] = b"PicoHarp 300\0\0\0\0" + b"2.0"
    struct.pack_into("<i", header, 348, 3)
    struct.pack_into("<f", header, 584, 12.5 / bins)
    struct.pack_into("<i", header, 704, 80_000_000)
    struct.pack_into("<ii", header, 720, len(records), 8 if image else 0)
    if image:
        header += struct.pack("<8i", 3, 3, 3, 1, 2, 0, image[1], image[0])
    path.write_bytes(header + records.tobytes())
    return path


def phu(path, curves, *, widths, rate=80_000_000):
    def header(start):
        tags = {
            "HistoResult_NumberOfCurves": len(curves),
            "HW_BaseResolution": 4e-12,
            "HistResDscr_MDescResolution": widths,
            "HistResDscr_SyncRate": [rate] * len(curves),
            "HistResDscr_HistogramBins": [curves.shape[1]] * len(curves),
            "HistResDscr_DataOffset": [start + 4 * curves.shape[1] * i for i in range(len(curves))],
        }
        return pq_header(b"PQHISTO", tags)

    path.write_bytes(header(len(header(0))) + curves.astype("<u4").tobytes())
    return path


def ics(path, array, order, *more, version=2, packed=True):
    """Write an array whose axes are `order`, slowest first."""
    places = range(1, array.itemsize + 1)
    lines = [
        "",
        f"ics_version {version}.0",
        "filename test",
        f"layout parameters {array.ndim + 1}",
        "layout order bits " + " ".join(order.split()[::-1]),
        "layout sizes " + " ".join(map(str, (8 * array.itemsize, *array.shape[::-1]))),
        "representation format " + ("real" if array.dtype.kind == "f" else "integer"),
        "representation sign " + ("unsigned" if array.dtype.kind == "u" else "signed"),
        "representation compression " + ("gzip" if packed else "uncompressed"),
        "representation byte_order "
        + " ".join(map(str, places[::-1] if array.dtype.byteorder == ">" else places)),
        *more,
    ]
    header = ("\t" + "\n".join(lines).replace(" ", "\t").replace("~", " ") + "\n").encode()
    raw = gzip.compress(array.tobytes()) if packed else array.tobytes()
    if version == 1:
        path.with_suffix(".ids").write_bytes(raw)
    path.write_bytes(header if version == 1 else header + b"end\t\n" + raw)
    return path


def flimlabs(path, counts, channels=(0,), **more):
    """Write (channel, y, x, 256) counts."""
    header = {
        "file_id": list(b"IMG1"),
        "channels": [number in channels for number in range(8)],
        "laser_period_ns": 12.5,
        "image_height": counts.shape[1],
        "image_width": counts.shape[2],
    }
    data = [
        [
            [[int(b), int(curve[b])] for b in np.flatnonzero(curve)]
            for curve in plane.reshape(-1, 256)
        ]
        for plane in counts
    ]
    key = "intensities_data" if more else "data"
    path.write_text(json.dumps({"header": header, key: data, **more}))
    return path


def referenced(path, planes):
    raw = np.asarray(planes, "<f4").tobytes()
    packed = path.suffix.lower() == ".r64"
    path.write_bytes(zlib.compress(struct.pack("<i", len(planes[0])) + raw) if packed else raw)
    return path


def lif(path, images, phase=0.0, amplitude=1.0):
    """Write {name: (intensity, g, s)}, each under a FLIM element with its reference."""
    elements, blocks = "", b""
    for name, parts in images.items():
        children = ""
        for part, values in zip(("Intensity", "Real", "Imaginary"), parts, strict=True):
            raw, label = values.astype("<f4").tobytes(), f"Mem_{name}_{part}"
            dimensions = "".join(
                f'<DimensionDescription DimID="{number}" NumberOfElements="{length}" Origin="0" '
                f'Length="1" Unit="m" BytesInc="{step}" BitInc="0"/>'
                for number, length, step in zip(
                    (2, 1), values.shape, (4 * values.shape[1], 4), strict=True
                )
            )
            children += (
                f'<Element Name="Phasor {part}"><Data><Image><ImageDescription><Channels>'
                '<ChannelDescription DataType="1" ChannelTag="0" Resolution="32" Min="0" Max="1" '
                'NameOfMeasuredQuantity="" Unit="" LUTName="" IsLUTInverted="0" BytesInc="0" '
                f'BitInc="0"/></Channels><Dimensions>{dimensions}</Dimensions></ImageDescription>'
                f'</Image></Data><Memory Size="{len(raw)}" MemoryBlockID="{label}"/></Element>'
            )
            blocks += struct.pack("<IIBQBI", 112, 14 + 2 * len(label), 42, len(raw), 42, len(label))
            blocks += label.encode("utf-16-le") + raw
        elements += (
            f'<Element Name="{name}"><Data><SingleMoleculeDetection IsImage="true"><Dataset>'
            "<RawData><LaserPulseFrequency>78020000</LaserPulseFrequency></RawData>"
            f"<FlimData><PhasorData><Channels><AutomaticReferencePhase>{phase}"
            f"</AutomaticReferencePhase><AutomaticReferenceAmplitude>{amplitude}"
            "</AutomaticReferenceAmplitude></Channels></PhasorData></FlimData></Dataset>"
            f"</SingleMoleculeDetection></Data><Children>{children}</Children></Element>"
        )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project">'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    head = struct.pack("<IIBI", 112, 5 + 2 * len(xml), 42, len(xml))
    path.write_bytes(head + xml.encode("utf-16-le") + blocks)
    return path


def flif(path, steps, phases, *, reference=(30.0, 50.0), lifetime=1.0):
    """Write (step, y, x) images. The reference was measured at (degrees, percent)."""
    header = bytearray(640)
    header[:8] = b"\x89FLF\r\n0\n"
    struct.pack_into("<HHiii", header, 512, 2, len(steps), len(phases), *steps.shape[:0:-1])
    struct.pack_into("<4f", header, 552, 80.0, lifetime, *reference)
    struct.pack_into("<i", header, 532, 500)  # the camera's offset
    struct.pack_into("<2f", header, 576, 90.0, lifetime)
    for number, image in enumerate(steps):
        header += struct.pack("<iif", number, number, phases[number % len(phases)]).ljust(64, b"\0")
        header += image.astype("<u2").tobytes()
    path.write_bytes(header)
    return path
