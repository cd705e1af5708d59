"""A loopback stand-in for the GDC and cBioPortal, which misbehaves on request."""

import hashlib
import json
import random
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

STUDY = "/api/studies/luad_tcga_pan_can_atlas_2018"
PATIENT_ATTRIBUTES = ["AGE", "SEX", "AJCC_PATHOLOGIC_TUMOR_STAGE"]
SLIDE_BYTES = 400_000


class Portals(ThreadingHTTPServer):
    """`faults[path]` lists what goes wrong with the next requests for that path."""

    def __init__(self, cases=6):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.release, self.page_limit = "Data Release 1.0", 4
        self.cases, self.files, self.bodies, self.atlas = [], [], {}, defaultdict(list)
        self.faults, self.requests = defaultdict(list), []
        for index in range(cases):
            self.add_case(index)
        self.add_slide("TCGA-Z0-0000-01Z-00-DX2")
        self.add_slide("TCGA-Z0-0000-02Z-00-DX1")  # a recurrence
        self.add_slide("TCGA-Z0-0000-01A-01-TS1", "Tissue Slide")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add_case(self, index):
        barcode = f"TCGA-Z{index % 10}-{index:04}"
        sex = {"gender": "male"} if index % 2 else {"sex_at_birth": "female"}
        diagnoses = [
            {"diagnosis_is_primary_disease": False, "ajcc_pathologic_stage": "Stage IV"},
            {"diagnosis_is_primary_disease": True, "ajcc_pathologic_stage": "Stage IB"},
        ]
        case = {"submitter_id": barcode, "demographic": {"age_at_index": 50 + index} | sex}
        smoking = {"exposures": [{"tobacco_smoking_status": "Current Smoker"}]} if index else {}
        self.cases.append(case | {"diagnoses": diagnoses} | smoking)
        count = {"patientId": barcode, "sampleId": f"{barcode}-01", "value": str(100 * index)}
        self.atlas["SAMPLE", "MUTATION_COUNT"].append(count)
        if index == 2:  # the others are left to the GDC
            for name, value in zip(PATIENT_ATTRIBUTES, ["70", "Female", "STAGE IIA"], strict=True):
                self.atlas["PATIENT", name].append({"patientId": barcode, "value": value})
        self.add_slide(f"{barcode}-01Z-00-DX1")

    def add_slide(self, barcode, strategy="Diagnostic Slide"):
        file_id, body = f"id-{len(self.files)}", random.Random(barcode).randbytes(SLIDE_BYTES)
        self.bodies[file_id] = body
        file = {"file_id": file_id, "file_name": f"{barcode}.{file_id}.svs", "state": "released"}
        file |= {"md5sum": hashlib.md5(body).hexdigest(), "file_size": len(body)}
        self.files.append(file | {"experimental_strategy": strategy})

    def answer(self, path, query):
        if path in {"/files", "/cases"}:
            hits = self.files if path == "/files" else self.cases
            for test in json.loads(query["filters"])["content"]:
                field, values = test["content"]["field"], test["content"]["value"]
                hits = [hit for hit in hits if hit.get(field, values[0]) in values]
            page = hits[int(query["from"]) :][: min(int(query["size"]), self.page_limit)]
            return {"data": {"hits": page, "pagination": {"total": len(hits)}}, "warnings": {}}
        if path == f"{STUDY}/clinical-data":
            values = self.atlas[query["clinicalDataType"], query["attributeId"]]
            return values[: int(query["pageSize"])]
        return {"/status": {"data_release": self.release}, STUDY: {"importDate": "2020"}}[path]

    def ranges_asked(self, file_id):
        return [asked for path, asked in self.requests if path == f"/data/{file_id}"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        portals, (_, _, path, query, _) = self.server, urlsplit(self.path)
        portals.requests.append((path, asked := self.headers["Range"]))
        fault = portals.faults[path].pop(0) if portals.faults[path] else None
        if fault == "hang up":
            return
        if isinstance(fault, int):
            self.send(fault, b"{}", {"Retry-After": "1"} if fault == 429 else {})
            return
        query = dict(parse_qsl(query)) | ({"from": 0} if fault == "first page" else {})
        body = portals.bodies.get(path.removeprefix("/data/"))
        body = body or json.dumps(portals.answer(path, query)).encode()
        status, headers = 200, {}
        if asked and fault != "ignore range":
            first, last = map(int, asked.removeprefix("bytes=").split("-"))
            status, headers = 206, {"Content-Range": f"bytes {first}-{last}/{len(body)}"}
            body = body[first : last + 1]
        if fault == "corrupt":
            body = bytes([body[0] ^ 255]) + body[1:]
        if fault == "too long":
            body *= 2
        sent_bytes = min(len(body) // 2, 70_000) if fault == "drop" else None
        self.send(status, body, headers, sent_bytes)

    def send(self, status, body, headers, sent_bytes=None):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[:sent_bytes])

    def log_message(self, *_):
        pass
