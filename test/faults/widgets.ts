// A controller of the operator's own, whose objects are made, edited and deleted while it is still at them.
import assert from "node:assert/strict";
import { hasCode } from "../../shared/kube/errors.ts";
import { CONFIG_MAPS, NAMESPACES } from "../../shared/kube/resources.ts";
import { clock, pause } from "../../shared/time.ts";
import { names } from "../support/ipam.ts";
import { WIDGETS } from "../support/widgets.ts";

/** The controller's timeout, and the margin of its leases. */
const TIMEOUT_MS = 21_000;

export async function widgets({ random, checker, plan, platform: { puppeteer } }, cluster, namespace: string) {
  const { kube } = cluster;
  await kube.create(NAMESPACES, { metadata: { name: namespace } });
  /** By name, what each that should exist should say. */
  const wanted = new Map();
  const slots = names("w", 6);
  let made = 0;
  /** A wipe takes the leases of the invocations that are running. */
  let unleasedUntil = 0;

  async function order() {
    const isLeased = () => clock.now() > unleasedUntil;
    if (isLeased()) checker.chance("One reconcile of a key at a time: reconciles");
    await pause(random.below(600));
    const overlaps = puppeteer.overlaps.splice(0);
    if (isLeased()) checker.violations.push(...overlaps.map((key) => `two reconciles of ${key} ran at once`));
    if (plan.isSimulated && random.chance(0.05)) return random.pick([{ hang: true }, { again: 1 + random.below(20) }]);
    return random.chance(0.1) ? { fail: "injected" } : {};
  }

  return {
    cluster,
    async step() {
      const slot = random.below(slots.length);
      const [metadata, data] = [{ namespace, name: slots[slot] }, { n: String(random.below(1e6)) }];
      if (!wanted.has(metadata.name)) {
        puppeteer.orders.set(metadata.name, order);
        await kube.create(WIDGETS, { metadata, spec: { data } });
        wanted.set(metadata.name, data);
      } else if (random.chance(0.05)) {
        await kube.delete(WIDGETS, metadata);
        wanted.delete(metadata.name);
        // Without a garbage collector the child stays, so the name is not used again.
        slots[slot] = `again-${made++}`;
      } else if (random.chance(0.3)) {
        await kube.patch(CONFIG_MAPS, metadata, { data }).catch((error) => assert.ok(hasCode(error, 404), error));
      } else {
        await kube.patch(WIDGETS, metadata, { spec: { data } });
        wanted.set(metadata.name, data);
      }
      await pause(400);
    },
    beforeWipe: () => {
      unleasedUntil = Infinity;
    },
    afterWipe: () => {
      unleasedUntil = clock.now() + TIMEOUT_MS;
    },
    async check() {
      const stored = await kube.list(WIDGETS, { namespace });
      assert.deepEqual(
        stored.map(({ metadata }) => metadata.name).sort(),
        [...wanted.keys()].sort(),
        "Widgets that are finalized",
      );
      for (const { metadata, status } of stored) {
        assert.deepEqual(
          (await kube.get(CONFIG_MAPS, metadata))?.data,
          wanted.get(metadata.name),
          `the child of ${metadata.name}`,
        );
        assert.deepEqual(
          status.conditions.map((each) => [each.status, each.observedGeneration]),
          [["True", metadata.generation]],
          `${metadata.name} is Ready`,
        );
      }
    },
    async cleanUp() {
      puppeteer.orders.clear();
      for (const name of wanted.keys()) await kube.delete(WIDGETS, { namespace, name });
    },
  };
}
