import pMap from "p-map";
import { defineCli, remove } from "../../shared/sdk.ts";
import { partitionOf } from "./records.ts";

export default defineCli({
  async release({ table }, cluster) {
    const items = () => table.query<object>(partitionOf(cluster));
    const run = async () => pMap(await items(), (item) => table.write(remove(item)), { concurrency: 8 });
    return (await items()).length > 0 ? [{ what: "forget its Nodes' instances", run }] : [];
  },
});
