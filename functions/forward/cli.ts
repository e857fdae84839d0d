import { defineCli, groupOf, timestamp } from "../../shared/sdk.ts";
import { Ledger } from "./ledger.ts";

export default defineCli({
  async explain({ table }, { cluster, resource, object: { metadata } }) {
    const kind = [resource.plural, groupOf(resource)].filter(Boolean).join(".");
    const { entry } = await new Ledger(table, cluster.name, false).read({ ...metadata, kind });
    if (entry?.seen?.uid !== metadata.uid) return undefined;
    const { sequence, owed, due } = entry;
    if (owed.length === 0)
      return {
        facts: [sequence ? `its last event was at ${timestamp(sequence)}` : "it has not changed since its rule began"],
      };
    const obstacle = due
      ? {
          cause: `its event waits for the rate limit until ${timestamp(due)}`,
          fix: "narrow the rules, or raise maxRate",
        }
      : { cause: "its event has not been published yet", fix: "see outboard logs --controller forward" };
    return { obstacles: [obstacle] };
  },

  async release({ table }, cluster) {
    const ledgers = [false, true].map((dryRun) => new Ledger(table, cluster, dryRun));
    const kinds = await Promise.all(ledgers.map((ledger) => ledger.kinds()));
    const run = () => Promise.all(ledgers.map((ledger) => ledger.forget()));
    return kinds.flat().length > 0 ? [{ what: "forget its forwarded objects, without announcing them", run }] : [];
  },
});
