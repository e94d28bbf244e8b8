#include "coordinator/code/credentials.h"

#include <ctype.h>
#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/code/private_keys.h"

#define LARGEST_READ (256 * KIB)
#define LARGEST_PROGRAM_READ (16 * MIB) /* a notebook holds its pictures */
#define LETTERS_AND_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define BASE64 LETTERS_AND_DIGITS "+/"
#define PRIVATE_KEY "a private key"
#define CREDENTIALS "credentials"

enum {
    SHORTEST_SECRET = 20,
    SHORTEST_TOKEN = 30,
    MOST_OTHER_LINES = 2, /* in a file that is there for its token */
    MOST_OTHER_FIELDS = 4
};

static const char conventional_names[] =
    ".env\n.env.*\n*.env\n.envrc\n"
    ".ssh/\n.gnupg/\n.aws/\n.azure/\n.kube/\n.oci/\n.runpod/\n.lambda_cloud/\n.kaggle/\n"
    ".password-store/\n**/.config/gcloud/\n**/.config/gh/\n**/.config/vastai/\n"
    "**/.docker/config.json\n**/huggingface/token\n**/huggingface/stored_tokens\n"
    "**/.huggingface/token\n**/.streamlit/secrets.toml\n"
    ".netrc\n_netrc\n.git-credentials\n.pypirc\n.npmrc\n.pgpass\n.s3cfg\n.boto\n.databrickscfg\n"
    ".modal.toml\n.terraformrc\n.vault-token\n.htpasswd\nrclone.conf\nkaggle.json\nkubeconfig\n"
    "vast_api_key\n.vast_api_key\ncredentials.json\nclient_secret*.json\n"
    "application_default_credentials.json\n*.tfstate\n"
    "**/.dvc/config.local\nclearml.conf\n.comet.config\n.mozilla/\n*.keychain\n*.keychain-db\n"
    "id_rsa\nid_dsa\nid_ecdsa\nid_ecdsa_sk\nid_ed25519\nid_ed25519_sk\n"
    "*.p12\n*.pfx\n*.ppk\n*.jks\n*.keystore\n*.kdbx\n.*_history\n"
    "!*.example\n!*.sample\n!*.template\n!*.dist\n!example.env\n!sample.env\n";

/* Each issuer chose its prefix so that a token can be found. */
static const char *const token_prefixes[] = {
    "hf_",   "ghp_",      "gho_", "ghs_",  "ghu_", "github_pat_", "glpat-", "sk-", "xoxb-",
    "xoxp-", "wandb_v1_", "rpa_", "pypi-", "npm_", "dckr_pat_",   "AIza",   NULL};

/* The fields in which tools keep a secret: AWS's, Google's, Kubernetes's, Docker's and npm's. */
static const char *const secret_fields[] = {"aws_secret_access_key",
                                            "SecretAccessKey",
                                            "Secret access key",
                                            "\"refresh_token\"",
                                            "\"client_secret\"",
                                            "client-key-data",
                                            "\"auth\"",
                                            "_authToken",
                                            NULL};

struct credential_rules credential_rules_make(struct pool *pool)
{
    struct credential_rules rules = {.home =
                                         env_own("HOME") ? path_real(pool, env_own("HOME")) : NULL};
    ignore_add(pool, &rules.names, "", conventional_names);
    return rules;
}

bool name_suggests_secret(const char *name)
{
    static const char *const signs[] = {"key", "token", "secret", "pass",
                                        "pw",  "auth",  "cred",   "pin"};
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (text_contains_any_case(name, signs[i]))
            return true;
    return false;
}

/* Unlike a name in the code, or a row of x's in its instructions. */
static bool looks_random(const char *word, size_t length, size_t shortest)
{
    bool has_upper = false, has_lower = false;
    size_t separators = 0, changes = 0;
    for (size_t i = 0; i < length; i++) {
        has_upper |= isupper((unsigned char)word[i]) != 0;
        has_lower |= islower((unsigned char)word[i]) != 0;
        separators += word[i] == '_' || word[i] == '-';
        changes += i && !islower((unsigned char)word[i]) != !islower((unsigned char)word[i - 1]);
    }
    return length >= shortest && has_upper && has_lower && separators <= length / 8 &&
           changes >= length / 5;
}

static bool is_token_character(char character)
{
    unsigned char code = (unsigned char)character;
    return (code < 0x80 && isalnum(code)) || character == '_' || character == '-';
}

static bool is_token(const char *word, size_t length)
{
    for (const char *const *prefix = token_prefixes; length > SHORTEST_TOKEN && *prefix; prefix++)
        if (text_after(word, *prefix) && looks_random(word, length, SHORTEST_TOKEN))
            return true;
    return false;
}

/* Every word that is long enough lies across one of the places that this looks at. */
static bool has_token(const char *text)
{
    size_t size = strlen(text);
    for (size_t at = SHORTEST_TOKEN; at < size; at += SHORTEST_TOKEN) {
        if (!is_token_character(text[at]))
            continue;
        size_t start = at;
        while (start && is_token_character(text[start - 1]))
            start--;
        while (is_token_character(text[at]))
            at++;
        if (is_token(text + start, at - start))
            return true;
    }
    return false;
}

static bool has_secret_field(const char *text)
{
    for (const char *const *field = secret_fields; *field; field++) {
        for (const char *at = text; (at = strstr(at, *field)); at++) {
            const char *value = at + strlen(*field);
            /* In AWS's download it heads a column, whose value is last on the next line. */
            if (*value == '\n' && strchr(value, ','))
                value = strrchr(value, ',') + 1;
            value += strspn(value, "\"' \t:=");
            if (looks_random(value, strspn(value, BASE64 "_-."), SHORTEST_SECRET))
                return true;
        }
    }
    return false;
}

static bool is_hex_secret(const char *word, size_t length)
{
    return length >= SHORTEST_TOKEN && strspn(word, "0123456789abcdef") == length &&
           strspn(word, "0123456789") < length && strspn(word, "abcdef") < length;
}

static bool starts_with_secret(const char *value)
{
    size_t length = strspn(value, BASE64 "_-~");
    bool may_be_code = value[length] == '(' || strcspn(value, "0123456789") >= length;
    return !may_be_code &&
           (looks_random(value, length, SHORTEST_SECRET) || is_hex_secret(value, length));
}

/* Whatever its case and its separators. */
static bool name_ends_with(const char *text, const char *end, const char *ending)
{
    for (size_t left = strlen(ending); left; end--) {
        if (end == text)
            return false;
        if (!strchr("_- \t\"'", end[-1]) && tolower((unsigned char)end[-1]) != ending[--left])
            return false;
    }
    return true;
}

static bool name_ends_with_any(const char *text, const char *end, const char *const *endings)
{
    for (; *endings; endings++)
        if (name_ends_with(text, end, *endings))
            return true;
    return false;
}

/* Of `NAME: VALUE` and `NAME=VALUE`, in any language of settings. */
struct field_count {
    size_t certain, likely; /* secrets: a bare "key" may be a cache's */
    size_t numbers, others;
};

static struct field_count count_fields(const char *text)
{
    static const char *const certain[] = {"privatekey", "secretkey", "secretaccesskey",
                                          "accountkey", NULL};
    static const char *const likely[] = {"key", "token", "secret", "password", NULL};
    struct field_count count = {0};
    for (const char *at = text; (at = strpbrk(at, ":=")); at++) {
        const char *value = at + 1 + strspn(at + 1, "\"' \t");
        bool is_secret = name_ends_with_any(text, at, likely) &&
                         !name_ends_with(text, at, "publickey") && starts_with_secret(value);
        count.certain += is_secret && name_ends_with_any(text, at, certain);
        count.likely += is_secret;
        count.numbers += !is_secret && isdigit((unsigned char)*value);
        count.others += !is_secret;
    }
    return count;
}

bool credential_is_in(const char *line)
{
    return has_token(line) || has_secret_field(line) || count_fields(line).likely;
}

/* A training run's settings have numbers, and a login has little but its secret. */
static bool is_a_login(const char *text)
{
    struct field_count fields = count_fields(text);
    return fields.certain ||
           (fields.likely && !fields.numbers && fields.others <= MOST_OTHER_FIELDS);
}

/* A lone word could as well be a commit or a checksum, so the file's name must agree. */
static bool is_a_bare_secret(const char *path, const char *text)
{
    const char *rest = text + strcspn(text, " \t\r\n");
    return !rest[strspn(rest, " \t\r\n")] && starts_with_secret(text) &&
           name_suggests_secret(path_base(path));
}

static const char *skip_export(const char *line)
{
    return text_after(line, "export ") ? text_after(line, "export ") : line;
}

static bool names_a_secret(const char *name)
{
    static const char *const endings[] = {"TOKEN",      "API_KEY", "ACCESS_KEY",
                                          "SECRET_KEY", "SECRET",  "PASSWORD"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (text_ends_with(name, endings[i]))
            return true;
    return false;
}

static bool is_no_placeholder(const char *value)
{
    size_t length = strspn(value, BASE64 "_-");
    return length >= SHORTEST_SECRET && strcspn(value, "0123456789") < length;
}

struct line_count {
    size_t secrets, others; /* the latter leaves out blanks, comments and NAME=value */
};

static struct line_count count_lines(const char *text)
{
    AUTO(pool_free) struct pool pool = {0};
    struct line_count count = {0};
    char *rest = pool_string(&pool, text);
    /* More of other lines would change no verdict. */
    for (char *whole; count.others <= MOST_OTHER_LINES && (whole = text_split(&rest, '\n'));) {
        const char *line = skip_export(text_trim(whole));
        size_t length = env_name_length(line);
        if (length && line[length] == '=') {
            const char *value = line + length + 1;
            value += strspn(value, "\"'");
            count.secrets +=
                names_a_secret(pool_copy(&pool, line, length)) && is_no_placeholder(value);
        } else {
            count.others += *line && *line != '#';
        }
    }
    return count;
}

static bool is_program(const char *path)
{
    return text_ends_with(path, ".py") || text_ends_with(path, ".pyi") ||
           text_ends_with(path, ".ipynb") || text_ends_with(path, ".md");
}

static struct credential_finding judge_text(const char *path, const char *text)
{
    if (private_key_is_in_text(text))
        return (struct credential_finding){.kind = PRIVATE_KEY};
    if (!is_program(path) && (is_a_login(text) || is_a_bare_secret(path, text)))
        return (struct credential_finding){.kind = CREDENTIALS};
    bool has_field = has_secret_field(text), has_issued = has_token(text);
    if (!has_field && !has_issued && !strchr(text, '='))
        return (struct credential_finding){0};
    struct line_count lines = count_lines(text);
    bool is_credential = (has_field && !is_program(path)) || (lines.secrets && !lines.others) ||
                         (has_issued && lines.others <= MOST_OTHER_LINES && !is_program(path));
    return (struct credential_finding){is_credential ? CREDENTIALS : NULL,
                                       !is_credential && (has_field || has_issued)};
}

/* Whatever tool wrote them, these are the user's settings, histories and logins, and not code. */
static bool is_hidden_in_home(const struct credential_rules *rules, const char *path)
{
    const char *below = rules->home ? path_below(rules->home, path) : NULL;
    static const char *const of_applications[] = {"Library", "AppData", "snap", NULL};
    return below && !strchr(below, '/') && (*below == '.' || text_is_among(below, of_applications));
}

/* Keys are ASCII, which shows in UTF-16 once the NULs are gone. dtrain reads no such file, but
 * PowerShell writes them, and they would be sent. */
static void narrow_utf16(struct buf *bytes)
{
    const char *start = buf_text(bytes);
    if (!text_after(start, "\xff\xfe") && !text_after(start, "\xfe\xff"))
        return;
    size_t kept = 0;
    for (size_t i = 2; i < bytes->len; i++)
        if (start[i])
            bytes->data[kept++] = start[i];
    bytes->len = kept;
}

static struct credential_finding judge_bytes(const char *path, struct buf *bytes)
{
    narrow_utf16(bytes);
    if (memchr(bytes->data, '\0', bytes->len))
        return (struct credential_finding){.kind =
                                               private_key_is_in_bytes(bytes) ? PRIVATE_KEY : NULL};
    AUTO(buf_free) struct buf text = {0};
    text_add_plain_lines(&text, bytes->data, bytes->len);
    return judge_text(path, buf_text(&text));
}

struct credential_finding credential_find(const struct credential_rules *rules, const char *path,
                                          const struct stat *info)
{
    bool is_users_own = is_hidden_in_home(rules, path);
    if (!is_users_own && rules->cleared && cleared_files_recall(rules->cleared, path, info))
        return (struct credential_finding){0};
    /* A Python environment is often called .env, and has a rule of its own. */
    bool is_folder = S_ISDIR(info->st_mode);
    if (ignore_judge(&rules->names, path + 1, is_folder) == IGNORED &&
        !(is_folder && strstr(path_base(path), ".env")))
        return (struct credential_finding){.kind = CREDENTIALS};
    if (is_users_own)
        return (struct credential_finding){.kind = "your own settings"};
    AUTO(buf_free) struct buf bytes = {0};
    struct dt_err ignored; /* what cannot be read cannot be sent either */
    size_t limit = is_program(path) ? LARGEST_PROGRAM_READ : LARGEST_READ;
    if (!S_ISREG(info->st_mode) || !info->st_size || (size_t)info->st_size > limit ||
        file_read(path, limit, &bytes, &ignored) < 0 || !bytes.len)
        return (struct credential_finding){0};
    struct credential_finding finding = judge_bytes(path, &bytes);
    if (rules->cleared && !finding.kind && !finding.has_token)
        cleared_files_add(rules->cleared, path, info);
    return finding;
}
