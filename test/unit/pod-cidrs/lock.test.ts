import { expect, test } from "vitest";
import { withLock } from "../../../functions/pod-cidrs/ledger/transactions.ts";

test("a lock whose reply was lost is recognised, used and given back", async () => {
  const writes = [];
  const table = {
    tryWrite: async (write) => !writes.push(write),
    get: async () => writes[0].put,
    write: async (write) => writes.push(write),
  };
  expect(await withLock(table, "prod", async () => "worked")).toBe("worked");
  expect(writes).toMatchObject([{ expected: undefined }, { remove: { sk: "~turn" }, expected: writes[0].put.version }]);
});
