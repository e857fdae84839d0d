// Outboard in a company's CDK app, across three accounts: `cdk deploy --app "node app.ts" "Production/*"`.
import { App } from "aws-cdk-lib";
import { Production } from "./production.ts";

const app = new App({ context: { "@aws-cdk/core:defaultCrossStackReferences": "strong" } });
new Production(app, "Production");
