// An OpenID provider on loopback. Its one argument is JSON: {port, keys, redirectUri}.
// It signs with the first key. Any password signs a person in, and the login decides the groups.
import process from "node:process";
import Provider from "oidc-provider";

const { port, keys, redirectUri } = JSON.parse(process.argv[2]);
const GROUPS = {
  ada: ["staff", "shop-team"],
  crowded: ["shop-team", ...Array.from({ length: 300 }, (_, n) => `department-${n}`)],
  deployer: ["shop-team"],
};
const browser = { redirect_uris: [redirectUri] };
const machine = { grant_types: ["client_credentials"], response_types: [], redirect_uris: [] };

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys },
  clients: [
    { client_id: "pages", client_secret: "s3cret +/:%&=", ...browser },
    { client_id: "public-pages", token_endpoint_auth_method: "none", ...browser },
    { client_id: "deployer", client_secret: "secret", ...machine },
  ],
  cookies: { keys: ["only-for-tests"] },
  claims: { openid: ["sub"], email: ["email"], profile: ["groups"] },
  conformIdTokenClaims: false,
  pkce: { required: () => true },
  findAccount: (_, id) => ({
    accountId: id,
    claims: () => ({ sub: id, email: `${id}@corp.example`, groups: GROUPS[id] }),
  }),
  extraTokenClaims: (_, token) => ({ groups: GROUPS[token.accountId ?? token.clientId] }),
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ scope: "", audience, accessTokenFormat: "jwt" }),
    },
  },
});

provider.use(async (context, next) => {
  if (context.path === "/jwks") process.stdout.write("keys fetched\n");
  await next();
  // Its sign-in pages would load a font from the internet.
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
});
provider.listen(port, "127.0.0.1", () => process.stdout.write("listening\n"));
