import { isDeepStrictEqual } from "node:util";
import { put, remove } from "../aws/item.ts";
import { retryConflicts, type Table } from "../aws/table.ts";

export const stateOf = (controller: string, cluster: string) => `state#${controller}#${cluster}`;

/** Durable JSON values by name, of up to 350 KB each. Every read is consistent. A dry run stores nothing. */
export class State {
  readonly #table: Table;
  readonly #pk: string;

  constructor(table: Table, controller: string, cluster: string) {
    this.#table = table;
    this.#pk = stateOf(controller, cluster);
  }

  async get<T>(name: string): Promise<T | undefined> {
    return (await this.#table.get<{ value: T }>({ pk: this.#pk, sk: name }))?.value;
  }

  /** By name, in order. */
  async list<T>(prefix = ""): Promise<Map<string, T>> {
    return new Map((await this.#table.query<{ value: T }>(this.#pk, prefix)).map(({ sk, value }) => [sk, value]));
  }

  /**
   * Replaces the value by what `change` makes of it, or deletes it for `undefined`. If someone else writes meanwhile,
   * or a reply is lost, `change` runs again on the new value. An unchanged value is not written.
   *
   * @example
   * await state.update<string[]>("greeted", (names = []) => [...new Set([...names, name])]);
   */
  update<T>(name: string, change: (current: T | undefined) => T | undefined): Promise<T | undefined> {
    const key = { pk: this.#pk, sk: name };
    return retryConflicts(async () => {
      const item = await this.#table.get<{ value: T }>(key);
      const changed = change(structuredClone(item?.value));
      const value: T | undefined = changed === undefined ? undefined : JSON.parse(JSON.stringify(changed));
      if (isDeepStrictEqual(value, item?.value)) return value;
      await this.#table.write(value === undefined ? remove({ ...key, ...item }) : put(key, { value }, item));
      return value;
    });
  }

  async delete(name: string): Promise<void> {
    await this.update(name, () => undefined);
  }
}
