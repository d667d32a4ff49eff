"""A simulated AWS on loopback: moto, behind stubs for what it lacks.

moto has no prices, quotas, image parameters or spot requests for RunInstances, ignores client tokens, deletes security
groups that are in use, and invents addresses. Here every address is 127.0.0.1.
"""

import base64
import io
import json
import logging
import os
import re
import threading
import time
from typing import NamedTuple

DUMMY = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "testing", "AWS_EC2_METADATA_DISABLED": "true"}
MARKUP = {"us-east-1": 1, "ap-northeast-1": 1.5, "us-west-2": 0.9}  # the regions, and their prices against the table's
ADDRESS = "203.0.113.7"  # reserved for documentation; it only ever stands in a rule


class Call(NamedTuple):
    action: str
    region: str
    parameters: dict


class Refusal(Exception):
    """Raise it from a hook to answer with an error."""

    def __init__(self, code, status=400):
        self.code, self.status = code, status


class Aws:
    """`before` and `after` map an action to a function of its Call. `after` runs once the call has taken effect."""

    def __init__(self):
        os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
        import boto3
        from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto, self._lock = DomainDispatcherApplication(create_backend_app), threading.RLock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        session = boto3.session.Session("tester", "tester", region_name="us-east-1")
        self.ec2 = session.client("ec2", endpoint_url=self.url)  # the test's own; no hook sees it
        self.variables = DUMMY | {
            "AWS_ENDPOINT_URL": self.url, "AWS_DEFAULT_REGION": "us-east-1", "ONGPU_ADDRESS_URL": f"{self.url}/address",
            "ONGPU_AWS_TIMEOUT": "20", "no_proxy": "127.0.0.1",
        }  # fmt: skip
        self.reset()

    def close(self):
        self._server.shutdown()

    def reset(self):
        from moto.ec2.models import ec2_backends

        ec2_backends.reset()
        self.calls, self.before, self.after, self.spot, self._tokens = [], {}, {}, {}, {}
        self.quotas, self.requests, self.address, self.paged = {"L-DB2E81BA": 8, "L-3819A6DF": 8}, [], ADDRESS, False
        self.identity = None  # the caller's ARN, in place of moto's
        self.full = set()  # the types that no zone has room for
        self.unseen = 0  # this many lists of instances lag, and come back empty
        self._backends = ec2_backends["123456789012"]

    def image(self, region="us-east-1"):
        backend = self._backends[region]
        if not backend.amis:
            image = backend.register_image("Deep Learning Base OSS Nvidia Driver GPU AMI")
            image.architecture = "x86_64"
        return next(iter(backend.amis))

    def made(self, action):
        return [call for call in self.calls if call.action == action]

    def refuse(self, action, code, status=400, times=99, when="before"):
        left = iter(range(times))

        def hook(call):
            if next(left, None) is not None:
                raise Refusal(code, status)

        getattr(self, when)[action] = hook

    def instances(self, region="us-east-1"):
        return [found for found in self._backends[region].all_instances() if found.state != "terminated"]

    def left(self, region="us-east-1"):
        """Everything in the region that an empty account lacks, read behind the API's back."""
        backend = self._backends[region]
        groups = [group for vpc in backend.groups.values() for group in vpc.values() if group.name != "default"]
        spot = [name for name, request in self.spot.items() if request["state"] == "active"]
        return [
            *(found.id for found in [*self.instances(region), *groups]),
            *backend.volumes,
            *backend.key_pairs,
            *spot,
            *(name for name, image in backend.amis.items() if image.instance_id),
        ]

    def stop(self, reason="Client.InstanceInitiatedShutdown"):
        (instance,) = self.instances()
        instance.stop()
        instance._reason, instance.state_reason.code, instance.state_reason.message = "User initiated", reason, reason

    def user_data(self):
        text = base64.b64decode(self.made("ec2:RunInstances")[-1].parameters["UserData"]).decode()
        assert text.startswith("#cloud-config\n") and len(text.encode()) < 16384
        return json.loads(text.partition("\n")[2])

    def _serve(self, environ, start_response):
        from werkzeug import Request, Response

        request = Request(environ)
        if request.path == "/address":
            return Response(f"{self.address}\n")(environ, start_response)
        data = request.get_data()
        key, _, region, service = re.search(r"Credential=(\S+)/aws4", request.headers["Authorization"])[1].split("/")
        target = request.headers.get("X-Amz-Target")
        parameters = json.loads(data) if target else request.form.to_dict()
        call = Call(f"{service}:{target.rpartition('.')[2] if target else parameters['Action']}", region, parameters)

        def moto(without=b"&NextToken=2"):  # from `_first_page`
            body = re.sub(without, b"", data)
            inner = {**environ, "wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
            return Response.from_app(self._moto, inner, buffered=True)

        try:
            ours = key != "tester"
            self.calls += [call] * ours
            ours and self.before.get(call.action, bool)(call)
            with self._lock:
                stub = getattr(self, f"_{call.action.partition(':')[2]}", None)
                answer = self._first_page(call) or (stub(call, moto) if stub else moto())
            ours and self.after.get(call.action, bool)(call)
        except Refusal as refusal:
            error = f"<Error><Code>{refusal.code}</Code><Message>as simulated</Message></Error>"
            body = f"<Response><Errors>{error}</Errors></Response>" if service == "ec2" else f"<E>{error}</E>"
            answer = Response(json.dumps({"__type": refusal.code}) if target else body, refusal.status)
        if not isinstance(answer, Response):
            answer = Response(json.dumps(answer) if target else f"<Response>{answer}</Response>")
        answer.set_data(re.sub(rb"(<(?:ipAddress|privateIpAddress)>)[^<]+", rb"\g<1>127.0.0.1", answer.get_data()))
        return answer(environ, start_response)

    def _first_page(self, call):
        """EC2 may send an empty page with a token for the next."""
        lists = {
            "DescribeInstances": "reservationSet", "DescribeInstanceTypes": "instanceTypeSet",
            "DescribeInstanceTypeOfferings": "instanceTypeOfferingSet", "DescribeVolumes": "volumeSet",
            "DescribeSecurityGroups": "securityGroupInfo", "DescribeSubnets": "subnetSet",
        }  # fmt: skip
        name = lists.get(call.action.removeprefix("ec2:"))
        ours = call in self.calls
        return (
            self.paged and ours and name and "NextToken" not in call.parameters and f"<{name}/><nextToken>2</nextToken>"
        )

    def _DescribeInstances(self, call, moto):
        self.unseen -= 1
        return "<reservationSet/>" if self.unseen >= 0 else moto()

    def _GetCallerIdentity(self, call, moto):
        if not self.identity:
            return moto()
        return f"<GetCallerIdentityResult><Arn>{self.identity}</Arn></GetCallerIdentityResult>"

    def _StartInstances(self, call, moto):
        instance = self._backends[call.region].get_instance(call.parameters["InstanceId.1"])
        if instance.instance_type in self.full:
            raise Refusal("InsufficientInstanceCapacity", 500)
        return moto()

    def _ModifyInstanceAttribute(self, call, moto):
        if any(request["instanceId"] == call.parameters["InstanceId"] for request in self.spot.values()):
            raise Refusal("UnsupportedOperation")
        return moto()

    def _CreateImage(self, call, moto):
        assert call.parameters["TagSpecification.2.ResourceType"] == "snapshot"
        return moto(without=rb"&TagSpecification\.2\.[^&]*")  # moto cannot tag those

    def _DescribeRegions(self, call, moto):
        return _items("regionInfo", [{"regionName": name} for name in MARKUP])

    def _GetParameter(self, call, moto):
        assert re.fullmatch(r"/aws/service/deeplearning/ami/x86_64/base-oss-.*/latest/ami-id", call.parameters["Name"])
        return {"Parameter": {"Value": self.image(call.region)}}

    def _GetProducts(self, call, moto):
        from ongpu.catalog import instances

        fields = {term["Field"]: term["Value"] for term in call.parameters["Filters"]}
        names = [row.name for row in instances.table().types if fields.get("instanceType", row.name) == row.name]
        prices = {"": 0.08} if "volumeApiName" in fields else {name: instances.usd_per_hour(name) for name in names}
        products = [
            {
                "product": {"attributes": {"instanceType": name}},
                "terms": {"OnDemand": {"t": {"priceDimensions": {"d": {"pricePerUnit": {"USD": f"{usd:.10f}"}}}}}},
            }
            for name, listed in prices.items()
            for usd in [(listed or 0) * MARKUP[fields["regionCode"]]]
        ]
        at = int(call.parameters.get("NextToken", 0))
        more = {"NextToken": str(at + 30)} if at + 30 < len(products) else {}
        return {"PriceList": list(map(json.dumps, products[at : at + 30])), **more}

    def _DescribeSpotPriceHistory(self, call, moto):
        names = [value for key, value in call.parameters.items() if key.startswith("InstanceType.")]
        rows = [
            {"instanceType": name, "availabilityZone": call.region + zone, "spotPrice": usd, "timestamp": "2026-01-01"}
            for name in names
            for zone, usd in (("a", 0.3), ("b", 0.2))
        ]
        return _items("spotPriceHistorySet", rows)

    def _GetServiceQuota(self, call, moto):
        if call.parameters["QuotaCode"] not in self.quotas:
            raise Refusal("NoSuchResourceException")
        return {"Quota": {"Value": float(self.quotas[call.parameters["QuotaCode"]])}}

    def _GetAWSDefaultServiceQuota(self, call, moto):
        return {"Quota": {"Value": 0.0}}

    def _ListRequestedServiceQuotaChangeHistoryByQuota(self, call, moto):
        return {"RequestedQuotas": [row for row in self.requests if row["QuotaCode"] == call.parameters["QuotaCode"]]}

    def _RequestServiceQuotaIncrease(self, call, moto):
        if any(row["Status"] == "PENDING" for row in self.requests):
            raise Refusal("ResourceAlreadyExistsException")
        self.requests.append({**call.parameters, "Status": "PENDING", "Created": time.time()})
        return {"RequestedQuota": self.requests[-1]}

    def _RunInstances(self, call, moto):
        token = call.parameters["ClientToken"]
        if token in self._tokens:
            if self._tokens[token][0] != call.parameters:
                raise Refusal("IdempotentParameterMismatch")
            return self._tokens[token][1]
        if call.parameters.get("InstanceType") in self.full:
            raise Refusal("InsufficientInstanceCapacity", 500)
        answer = moto()
        self._tokens[token] = (call.parameters, answer)
        if "InstanceMarketOptions.MarketType" in call.parameters:
            instance = self.instances(call.region)[-1]
            instance.client_token = "set-by-the-spot-service"
            tags = [{"key": tag["key"], "value": tag["value"]} for tag in instance.get_tags()]
            self.spot[f"sir-{len(self.spot)}"] = {
                "state": "active",
                "instanceId": instance.id,
                "": _items("tagSet", tags),
            }
        return answer

    def _DescribeSpotInstanceRequests(self, call, moto):
        return _items("spotInstanceRequestSet", [{"spotInstanceRequestId": k, **row} for k, row in self.spot.items()])

    def _CancelSpotInstanceRequests(self, call, moto):
        self.spot[call.parameters["SpotInstanceRequestId.1"]]["state"] = "cancelled"
        return "<spotInstanceRequestSet/>"

    def _DeleteSecurityGroup(self, call, moto):
        used = [group.id for found in self.instances(call.region) for group in found.nics[0].group_set]
        if call.parameters["GroupId"] in used:
            raise Refusal("DependencyViolation")
        return moto()


def _items(name, rows):
    """EC2's XML for a list. The value of an empty key stands as it is."""
    fields = ("".join(f"<{key}>{value}</{key}>" if key else value for key, value in row.items()) for row in rows)
    return f"<{name}>{''.join(f'<item>{item}</item>' for item in fields)}</{name}>"
