// Nodes with instances. Each is given a fate: some must be deleted, and the others must stay whatever EC2 seems to say.

import assert from "node:assert/strict";
import { entryKey } from "../../functions/node-cache/entry.ts";
import { ASSIGNED } from "../../functions/pod-cidrs/node.ts";
import { NODES } from "../../shared/kube/resources.ts";
import { clock, pause } from "../../shared/time.ts";
import { ec2Events } from "../support/ec2.ts";
import { nodesOf, noticesOf, UNINITIALIZED } from "../support/ec2-nodes.ts";

export const REGION = "eu-west-1";
export const GRACE_SECONDS = 6;
const GRACE_MS = 1000 * GRACE_SECONDS;
const MUST_STAY = "No wrongly deleted Node: unready or unknown Nodes that had to stay";
const MUST_GO = "Dead Nodes are deleted and announced: instances ended";

const reveal = (instance, afterMs: number) => clock.after(afterMs, () => Object.assign(instance, { hidden: false }));

/** Each acts on a Node that has been served, and says how the Node ends. */
const FATES = {
  async terminated({ instance, unready, doom, announce }) {
    await unready();
    doom();
    instance.state = "terminated";
    announce("terminated");
    return "is deleted";
  },
  async "terminated and forgotten by EC2"({ instance, unready, doom }) {
    doom();
    Object.assign(instance, { state: "terminated", hidden: true });
    await unready();
    return "is deleted after the grace period";
  },
  async "deleted by an autoscaler"({ instance, remove, announce }) {
    await remove();
    instance.state = "terminated";
    announce("terminated");
    return "is deleted";
  },
  async "stopped, with a false event"({ instance, unready, announce }) {
    await unready();
    instance.state = "stopped";
    announce("terminated");
    return "stays";
  },
  async "unready, and unknown for most of the grace period"({ instance, unready }) {
    instance.hidden = true;
    reveal(instance, 0.8 * GRACE_MS);
    await unready();
    return "stays";
  },
  async "ready, and unknown for long"({ instance, announce }) {
    instance.hidden = true;
    reveal(instance, 3 * GRACE_MS);
    announce("terminated");
    return "stays";
  },
  async "unready on a running instance"({ unready, announce }) {
    await unready();
    announce("stopped");
    return "stays";
  },
};

/** Unready Nodes that are never served. */
const STRANGERS = {
  "in another account": (instance) => Object.assign(instance, { hidden: true }) && {},
  "opted out, and terminated": (instance) =>
    Object.assign(instance, { state: "terminated" }) && { annotations: { "outboard.dev/unmanaged": "true" } },
  "of another cloud": ({ id }) => ({ providerID: `gce://project/zone/${id}` }),
};

export function instances({ random, checker, platform, faults, plan: { routed, sweeps } }, cluster) {
  const model = platform.awsIn(REGION).ec2;
  const nodes = nodesOf(cluster);
  // EC2 allows four route changes a second, and each Node needs four.
  const [population, stepMs] = routed ? [20, 1300] : [60, 200];
  const [waiting, staying, ended] = [[], [], []];
  const foreign = routed ? foreignRoutes(model) : [];
  const stop = watchRoutes(model, checker);

  async function register(instance, options) {
    const providerID = `aws:///${REGION}a/${instance.id}`;
    const { metadata } = await nodes.create(instance.id, { providerID, ...options });
    const node = {
      instance,
      name: instance.id,
      uid: metadata.uid,
      unready: () => nodes.setReady(node.name, false),
      doom: () => checker.doomed.add(node.uid),
      remove: () => node.doom() && nodes.delete(node.name),
      announce: (state) => platform.send(ec2Events.stateChange(instance.id, state, { region: REGION })),
    };
    return node;
  }

  async function launch() {
    const instance = model.launch();
    const lags = random.chance(0.5);
    if (lags) {
      faults.note("EC2 lag");
      instance.hidden = true;
      // Once the grace period is over, only a sweep looks again.
      reveal(instance, random.below((sweeps ? 2.5 : 0.6) * GRACE_MS));
    }
    const ready = random.chance(0.5);
    if (lags && !ready) checker.chance(MUST_STAY);
    const node = await register(instance, { taints: [UNINITIALIZED], ready });
    waiting.push(node);
  }

  function stay(node) {
    checker.chance(MUST_STAY);
    staying.push(Object.assign(node, { until: clock.now() + 4 * GRACE_MS }));
  }

  async function addStranger(kind) {
    const instance = model.launch();
    stay(Object.assign(await register(instance, { ready: false, ...STRANGERS[kind](instance) }), { isStranger: true }));
  }

  /** A Node whose hints were all dropped leaves no trace, so a fate waits until the Node has been seen. */
  async function isServed(node) {
    const keys = [entryKey(cluster.name, node), { pk: `cloud-nodes#${cluster.name}`, sk: `seen#${node.uid}` }];
    const isWhole = (await platform.table.getMany(keys)).every(Boolean) && checker.live.get(node.uid)?.cidrs.length > 0;
    return isWhole && !node.instance.hidden && (await nodes.taints(node.name))?.length === 0;
  }

  async function meetFate(node) {
    waiting.splice(waiting.indexOf(node), 1);
    await nodes.setReady(node.name, true);
    node.ending = await FATES[random.pick(Object.keys(FATES))](node);
    if (node.ending === "stays") return stay(node);
    ended.push(node);
  }

  /** A Node that someone has given the destination of a foreign route, and that then goes. */
  async function addImpostor() {
    const [instance, podCIDR] = [
      model.launch(),
      random.pick(foreign.filter((cidr) => !staying.some((node) => node.podCIDR === cidr))),
    ];
    if (!podCIDR) return;
    // It even names the instance that the route leads to, as a NAT instance that joined the cluster would.
    const providerID = `aws:///${REGION}a/${random.chance(0.5) ? model.routes.get(podCIDR).id : instance.id}`;
    const status = { conditions: [{ type: "Ready", status: "True" }] };
    const { metadata } = await cluster.kube.create(NODES, {
      // Without the annotation, the allocator would take these for a second allocator's work, and stop.
      metadata: { name: instance.id, annotations: { [ASSIGNED]: podCIDR } },
      spec: { providerID, podCIDR, podCIDRs: [podCIDR] },
      status,
    });
    checker.chance("No foreign route is changed: Nodes that claimed one's destination");
    const remove = () => checker.doomed.add(metadata.uid) && nodes.delete(instance.id);
    staying.push({ name: instance.id, instance, podCIDR, remove, isStranger: true, until: clock.now() + GRACE_MS });
  }

  return {
    cluster,
    stop,
    async step() {
      while (staying[0]?.until < clock.now()) {
        const node = staying.shift();
        await node.remove();
        Object.assign(node.instance, { state: "terminated" });
      }
      if (random.chance(0.1)) await addStranger(random.pick(Object.keys(STRANGERS)));
      if (routed && random.chance(0.15)) await addImpostor();
      if (waiting.length < population) await launch();
      // A few stay as they are, to show that EC2 is being asked in the right place.
      const node = waiting.length > 3 && random.pick(waiting.slice(3));
      if (node && (await isServed(node))) await meetFate(node);
      await pause(stepMs);
    },
    /** A wipe erases what was known of an ended Node, so one that was not yet deleted and announced is excused. */
    afterWipe() {
      for (const node of ended)
        node.excused ||= checker.live.has(node.uid) || noticesOf(platform.results, node.name).length === 0;
    },
    async windDown() {
      checker.chance(MUST_GO, ended.filter(({ excused }) => !excused).length);
      for (const node of staying.filter(({ podCIDR }) => podCIDR))
        await staying.splice(staying.indexOf(node), 1)[0].remove();
    },
    cleanUp: () => Promise.all(staying.splice(0).map((node) => node.remove())),
    async check() {
      const present = new Set((await cluster.kube.list(NODES)).map(({ metadata }) => metadata.name));
      const mayStay = ({ excused, ending }) => excused && ending !== "is deleted";
      assert.deepEqual(
        ended.filter((node) => present.has(node.name) && !mayStay(node)).map(({ name, ending }) => `${name} ${ending}`),
        [],
        "Nodes that should be gone",
      );
      for (const { name } of waiting)
        assert.ok(!(await nodes.taints(name)).includes(UNINITIALIZED.key), `${name} is initialised`);
      assert.deepEqual(
        ended
          .filter(({ name, excused }) => !excused && noticesOf(platform.results, name).length === 0)
          .map(({ name }) => name),
        [],
        "lost notices",
      );
      if (!routed) return;
      const live = [...checker.live.values()].filter((node) => node.cluster === cluster);
      const holder = (cidr) => live.find(({ cidrs }) => cidrs.includes(cidr))?.name;
      const stray = [...model.routes].filter(([cidr, { id, isForeign }]) => !isForeign && holder(cidr) !== id);
      assert.deepEqual(stray, [], "routes that no Node holds");
      for (const { name, uid, instance, isStranger } of [...waiting, ...staying]) {
        if (isStranger || instance.state !== "running" || instance.hidden) continue;
        for (const cidr of checker.live.get(uid).cidrs)
          assert.equal(model.routes.get(cidr)?.id, name, `the route to ${cidr}`);
      }
    },
  };
}

function foreignRoutes(model) {
  const [nat, dead] = [model.launch(), Object.assign(model.launch(), { state: "terminated" })];
  const routes = { "192.168.0.0/24": nat, "192.168.1.0/24": dead, "100.64.0.0/10": nat, "0.0.0.0/0": nat };
  for (const [cidr, { id }] of Object.entries(routes)) model.routes.set(cidr, { id, isForeign: true });
  // A Node that held the default route's destination would overlap every other.
  return Object.keys(routes).slice(0, -1);
}

/** Checks each change of a route. Gives the function that ends this. */
function watchRoutes({ operations, routes }, checker) {
  const { ReplaceRoute, DeleteRoute } = operations;
  for (const [action, carryOut] of Object.entries({ ReplaceRoute, DeleteRoute })) {
    operations[action] = (input) => {
      const cidr = input.DestinationCidrBlock ?? input.DestinationIpv6CidrBlock;
      checker.chance("No foreign route is changed: routes replaced or deleted");
      if (routes.get(cidr)?.isForeign) checker.violations.push(`${action} on the foreign route to ${cidr}`);
      return carryOut(input);
    };
  }
  return () => Object.assign(operations, { ReplaceRoute, DeleteRoute });
}
