// EC2 and STS for tests: moto, behind a loopback proxy that counts calls and injects faults.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import {
  EC2Client,
  RunInstancesCommand,
  StartInstancesCommand,
  StopInstancesCommand,
  TerminateInstancesCommand,
} from "@aws-sdk/client-ec2";
import { AssumeRoleCommand, STSClient } from "@aws-sdk/client-sts";
import { request } from "undici";
import { MOTO_ACCOUNT, startMoto } from "../../infra/testing/moto.ts";
import { AUTO_SCALING_TERMINATION, SPOT_INTERRUPTION, STATE_CHANGE } from "../../shared/ec2/events.ts";
import { randomId } from "../../shared/ids.ts";
import { clock } from "../../shared/time.ts";

const REGION = "us-east-1";
const credentials = { accessKeyId: "local", secretAccessKey: "local" };

export interface Ec2Call {
  action: string;
  region: string | undefined;
  params: URLSearchParams;
}

export interface Answer {
  status: number;
  body: string;
}

/** Answers a call in moto's place, or returns nothing to let it through. It may also hold it up, or `send` it itself. */
export type Fault = (call: Ec2Call, send: () => Promise<Answer>) => Answer | undefined | Promise<Answer | undefined>;

export function ec2Error(code: string, status = 400, message = "injected"): Answer {
  const error = `<Error><Code>${code}</Code><Message>${message}</Message></Error>`;
  return { status, body: `<Response><Errors>${error}</Errors><RequestID>${randomUUID()}</RequestID></Response>` };
}

export const throttled = () => ec2Error("RequestLimitExceeded", 503, "Request limit exceeded.");

/** The values of a list parameter such as `InstanceId`. */
export function listed(params: URLSearchParams, name: string): string[] {
  return [...params].filter(([key]) => key.replace(/\.\d+$/, "") === name).map(([, value]) => value);
}

export type TestEc2 = Awaited<ReturnType<typeof startEc2>>;

export async function startEc2() {
  const moto = await startMoto();
  const calls: Ec2Call[] = [];
  const faults = new Set<Fault>();
  /** Ids that `DescribeInstances` does not know, as when EC2 lags. */
  const hidden = new Set<string>();
  /** Network nodes by instance id. moto has no `DescribeInstanceTopology`. */
  const topology = new Map<string, string[]>();

  /** The interface ids of instances whose routes are blackholes, by instance id. moto's routes are always active. */
  const blackholes = new Map<string, string>();

  async function answer(call: Ec2Call, headers: Record<string, string>): Promise<Answer> {
    for (const fault of [...faults]) {
      const injected = await fault(call, () => send(call, headers));
      if (injected) return injected;
    }
    return send(call, headers);
  }

  async function send(call: Ec2Call, headers: Record<string, string>): Promise<Answer> {
    if (call.action === "DescribeInstanceTopology") return describeTopology(topology, call.params);
    const body = call.action === "DescribeInstances" ? hiding(hidden, call.params) : call.params;
    const response = await request(moto.url, { method: "POST", headers, body: body.toString() });
    const xml = await response.body.text();
    return { status: response.statusCode, body: call.action === "DescribeRouteTables" ? darken(blackholes, xml) : xml };
  }

  const proxy = createServer(async (incoming, outgoing) => {
    try {
      const params = new URLSearchParams(await text(incoming));
      const { authorization = "" } = incoming.headers;
      const call = { action: params.get("Action") ?? "", region: authorization.split("/")[2], params };
      calls.push(call);
      // moto takes the service, the region and the account from the signature's scope.
      const { status, body } = await answer(call, {
        authorization,
        "content-type": "application/x-www-form-urlencoded",
      });
      outgoing.writeHead(status, { "content-type": "text/xml" }).end(body);
    } catch {
      outgoing.destroy();
    }
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");

  return {
    /** Where the product's EC2 and STS calls go. */
    url: `http://127.0.0.1:${(proxy.address() as { port: number }).port}`,
    calls,
    count: (action: string) => calls.filter((call) => call.action === action).length,
    hidden,
    topology,
    blackholes,
    /** Returns the function that ends the fault. */
    inject(fault: Fault) {
      faults.add(fault);
      return () => void faults.delete(fault);
    },
    ...account(moto.url, REGION, credentials),
    /** Another region, or the account of a role. */
    async elsewhere({ region = REGION, roleArn }: { region?: string; roleArn?: string }) {
      return account(moto.url, region, roleArn ? await assume(moto.url, roleArn) : credentials);
    },
    async close() {
      proxy.closeAllConnections();
      proxy.close();
      await moto.stop();
    },
  };
}

/** Set-up calls, which go straight to moto: they are neither counted nor faulted. */
function account(endpoint: string, region: string, keys: typeof credentials) {
  const client = new EC2Client({ endpoint, region, credentials: keys });
  return {
    client,
    /** `cluster` is the id for the cluster tag. Anything else goes to `RunInstances`. */
    async launch({ count = 1, cluster = "", type = "m5.large", zone = `${region}a`, ...more } = {}) {
      const Tags = [{ Key: `kubernetes.io/cluster/${cluster}`, Value: "owned" }];
      const { Instances = [] } = await client.send(
        new RunInstancesCommand({
          ImageId: "ami-12345678",
          MinCount: count,
          MaxCount: count,
          InstanceType: type,
          Placement: { AvailabilityZone: zone },
          TagSpecifications: cluster ? [{ ResourceType: "instance", Tags }] : undefined,
          ...more,
        }),
      );
      return Instances.map((instance) => ({
        id: instance.InstanceId,
        providerId: `aws:///${instance.Placement.AvailabilityZone}/${instance.InstanceId}`,
        name: instance.PrivateDnsName,
        ip: instance.PrivateIpAddress,
        interfaceId: instance.NetworkInterfaces[0].NetworkInterfaceId,
        publicIp: instance.PublicIpAddress,
        publicName: instance.PublicDnsName,
      }));
    },
    start: (...InstanceIds: string[]) => client.send(new StartInstancesCommand({ InstanceIds })),
    stop: (...InstanceIds: string[]) => client.send(new StopInstancesCommand({ InstanceIds })),
    terminate: (...InstanceIds: string[]) => client.send(new TerminateInstancesCommand({ InstanceIds })),
  };
}

async function assume(endpoint: string, RoleArn: string) {
  const sts = new STSClient({ endpoint, region: REGION, credentials });
  const { Credentials } = await sts.send(new AssumeRoleCommand({ RoleArn, RoleSessionName: "test" }));
  return { accessKeyId: Credentials.AccessKeyId, secretAccessKey: Credentials.SecretAccessKey };
}

/** Swaps each hidden id for one that does not exist, so that moto answers as it would for an unknown instance. */
function hiding(hidden: Set<string>, params: URLSearchParams): URLSearchParams {
  return new URLSearchParams(
    [...params].map(([key, value]) => [key, hidden.has(value) ? `i-${"0".repeat(17)}` : value]),
  );
}

/** A blackhole names the interface that it led to, and no instance. */
function darken(blackholes: Map<string, string>, xml: string): string {
  return xml.replace(
    /<instanceId>([^<]+)<\/instanceId>(\s*<origin>\w+<\/origin>\s*)<state>active/g,
    (route, id, origin) =>
      blackholes.has(id)
        ? `<networkInterfaceId>${blackholes.get(id)}</networkInterfaceId>${origin}<state>blackhole`
        : route,
  );
}

function describeTopology(topology: Map<string, string[]>, params: URLSearchParams): Answer {
  const item = (content: string) => `<item>${content}</item>`;
  const instances = listed(params, "InstanceId").flatMap((id) => {
    const nodes = topology.get(id)?.map(item).join("");
    return nodes ? [item(`<instanceId>${id}</instanceId><networkNodeSet>${nodes}</networkNodeSet>`)] : [];
  });
  const name = "DescribeInstanceTopologyResponse";
  return { status: 200, body: `<${name}><instanceSet>${instances.join("")}</instanceSet></${name}>` };
}

function awsEvent(source: string, detailType: string, detail: object, origin: object) {
  const common = {
    version: "0",
    id: randomId(),
    account: MOTO_ACCOUNT,
    region: REGION,
    time: new Date(clock.now()).toISOString(),
  };
  return { ...common, source, "detail-type": detailType, resources: [], detail, ...origin };
}

/** Events as AWS puts them on the default bus. `origin` may give another `account` or `region`. */
export const ec2Events = {
  stateChange: (id: string, state: string, origin = {}) =>
    awsEvent("aws.ec2", STATE_CHANGE, { "instance-id": id, state }, origin),
  spotInterruption: (id: string, origin = {}) =>
    awsEvent("aws.ec2", SPOT_INTERRUPTION, { "instance-id": id, "instance-action": "terminate" }, origin),
  autoScalingTermination: (id: string, transition = "autoscaling:EC2_INSTANCE_TERMINATING", origin = {}) => {
    const hook = { AutoScalingGroupName: "workers", LifecycleHookName: "drain", LifecycleActionToken: randomId() };
    const detail = { ...hook, EC2InstanceId: id, LifecycleTransition: transition };
    return awsEvent("aws.autoscaling", AUTO_SCALING_TERMINATION, detail, origin);
  },
};
