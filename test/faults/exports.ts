// One Service that clusters export and withdraw while its endpoints change, beside slices that are not ours.
import assert from "node:assert/strict";
import { SLICES } from "../../functions/multi-cluster-service/resources.ts";
import { SERVICE_EXPORTS } from "../../functions/service-exports/resources.ts";
import { pause } from "../../shared/time.ts";
import { ExportedService } from "../support/shared-service.ts";

const FOREIGN = "another-implementation";

export async function exports({ random, checker, platform }, clusters, namespace: string) {
  const service = new ExportedService(platform, namespace);
  const members = clusters.map(({ name }) => name);
  const [exporting, sources, foreign] = [new Set(), new Map(), new Map()];
  for (const name of members) {
    await service.createService({}, name);
    // It has every label of ours but the one that names its manager.
    const labels = {
      "kubernetes.io/service-name": "api-clusterset",
      "multicluster.kubernetes.io/source-cluster": members[0],
      "endpointslice.kubernetes.io/managed-by": FOREIGN,
    };
    foreign.set(name, (await service.putSlice(name, FOREIGN, ["10.250.0.1"], { labels })).metadata.resourceVersion);
  }

  async function checkForeign(name) {
    const slice = await service.kube(name).get(SLICES, { namespace, name: FOREIGN });
    if (slice?.metadata.resourceVersion !== foreign.get(name))
      checker.violations.push(`the foreign slice ${FOREIGN} in ${name} was changed or deleted`);
  }

  return {
    clusters,
    async step() {
      const name = random.pick(members);
      checker.chance("Imports follow exports, and no foreign slice is touched: changes");
      if (!exporting.has(name)) {
        await service.create(name, SERVICE_EXPORTS, {});
        exporting.add(name);
      } else if (random.chance(0.2)) {
        await service.unexport(name);
        exporting.delete(name);
      } else {
        const [slice, subnet] = [`slice-${random.below(2)}`, `10.${201 + members.indexOf(name)}.${random.below(256)}`];
        const addresses = Array.from({ length: random.below(4) }, (_, i) => `${subnet}.${i + 1}`);
        sources.set(`${name}/${slice}`, addresses);
        await (addresses.length > 0 ? service.putSlice(name, slice, addresses) : service.deleteSlice(name, slice));
      }
      await pause(2500);
      await checkForeign(name);
    },
    async check() {
      const expected = [...sources].flatMap(([id, addresses]) => (exporting.has(id.split("/")[0]) ? addresses : []));
      for (const name of members) {
        await checkForeign(name);
        assert.deepEqual(await service.addresses(name), expected.sort(), `the imported endpoints of api in ${name}`);
        const listed = (await service.import(name))?.status?.clusters?.map(({ cluster }) => cluster).sort();
        assert.deepEqual(
          listed,
          exporting.size > 0 ? [...exporting].sort() : undefined,
          `the import of api in ${name}`,
        );
        if (exporting.has(name))
          assert.equal((await service.conditions(name)).Ready, "True Exported", `api in ${name}`);
      }
    },
    cleanUp: () => Promise.all([...exporting].map((name) => service.unexport(name))),
  };
}
