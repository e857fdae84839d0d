// Before a full run. Otherwise each worker would build the same bundles at the same time.
import { controllersOf } from "../../infra/controllers/registry.ts";
import { buildBundles, entryOf, WATCHER_ENTRY, WEBHOOK_ENTRY } from "../../infra/stack/bundle.ts";

buildBundles([...controllersOf({}).map(entryOf), WATCHER_ENTRY, WEBHOOK_ENTRY]);
