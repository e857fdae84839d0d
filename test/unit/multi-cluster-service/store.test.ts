import { expect, test } from "vitest";
import { Store } from "../../../functions/multi-cluster-service/store.ts";
import { WriteConflict } from "../../../shared/aws/item.ts";

test("a removal that loses the race for one cluster's head spares its parts, and still removes the others' items", async () => {
  const keys = ["shop/api/lab/", "shop/api/lab/a/0", "shop/api/west/", "shop/api/west/a/0"];
  const removed = [];
  const table = { tryWrite: async ({ remove: { sk } }) => sk !== keys[0] && removed.push(sk) > 0 };
  const items = keys.map((sk) => ({ pk: "mcs#slices", sk, version: "1" }));
  await expect(new Store({ table }, false).remove(items)).rejects.toThrow(WriteConflict);
  expect(removed).toEqual(keys.slice(2));
});
