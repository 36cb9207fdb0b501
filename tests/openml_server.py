"""OpenML's HTTP responses, served in process to the real `sklearn.datasets.fetch_openml`."""

import hashlib
import io
import json
from urllib.error import URLError
from urllib.parse import urlparse
from urllib.response import addinfourl

from pandas.api.types import is_numeric_dtype


class FakeOpenMLServer:
    """Maps URL paths to response bodies. Any other URL raises `URLError`, as it does offline."""

    def __init__(self):
        self.responses = {}

    def open_url(self, request):
        path = urlparse(request.full_url).path
        if path not in self.responses:
            raise URLError("offline")
        return addinfourl(io.BytesIO(self.responses[path]), {}, request.full_url)

    def publish_dataset(self, data_id, frame):
        """Serve `frame` as `data_id`. The last column is the target; text columns are nominal."""
        features, header = [], ["@relation test"]
        for index, (name, column) in enumerate(frame.items()):
            is_numeric = is_numeric_dtype(column)
            arff_type = (
                "numeric" if is_numeric else f"{{{','.join(sorted(column.dropna().unique()))}}}"
            )
            header.append(f"@attribute {name} {arff_type}")
            features.append(
                {
                    "index": str(index),
                    "name": name,
                    "data_type": "numeric" if is_numeric else "nominal",
                    "is_target": json.dumps(name == frame.columns[-1]),
                    "is_ignore": "false",
                    "is_row_identifier": "false",
                    "number_of_missing_values": str(column.isna().sum()),
                }
            )
        rows = frame.to_csv(header=False, index=False, na_rep="?")
        arff = "\n".join([*header, "@data", rows]).encode()
        download_path = f"/data/v1/download/{data_id}/test.arff"
        description = {
            "id": str(data_id),
            "name": "test",
            "version": "1",
            "status": "active",
            "format": "ARFF",
            "description": "",
            "url": f"https://openml.invalid{download_path}",
            "md5_checksum": hashlib.md5(arff).hexdigest(),
        }
        qualities = [{"name": "NumberOfInstances", "value": str(len(frame))}]
        documents = {
            f"{data_id}": {"data_set_description": description},
            f"features/{data_id}": {"data_features": {"feature": features}},
            f"qualities/{data_id}": {"data_qualities": {"quality": qualities}},
        }
        self.responses[download_path] = arff
        for path, document in documents.items():
            self.responses[f"/api/v1/json/data/{path}"] = json.dumps(document).encode()
