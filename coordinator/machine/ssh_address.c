#include "coordinator/machine/ssh_address.h"

#include <ctype.h>
#include <string.h>

#include "common/text.h"
#include "common/units.h"

/* Nothing that ssh, or a ProxyCommand's shell, could take for anything but a name. */
static bool is_plain(const char *text, const char *also_allowed)
{
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr(also_allowed, *at))
            return false;
    return *text && *text != '-';
}

int ssh_address_read(struct pool *pool, struct machine *machine, struct dt_err *err)
{
    const char *without_scheme = text_after(machine->id, "ssh://");
    char *host = pool_string(pool, without_scheme ? without_scheme : machine->id), *port = NULL;
    char *at = strrchr(host, '@');
    if (at) {
        *at = '\0';
        machine->ssh_user = host;
        host = at + 1;
    }
    char *bracket = *host == '[' ? strchr(host, ']') : NULL;
    if (bracket && (!bracket[1] || bracket[1] == ':')) {
        port = bracket[1] ? bracket + 2 : NULL;
        *bracket = '\0';
        host++;
    } else if (strchr(host, ':') && strchr(host, ':') == strrchr(host, ':')) {
        port = host;
        host = text_split(&port, ':');
    }
    int64_t number = 0;
    if (!is_plain(host, "-_.:") || (at && !is_plain(machine->ssh_user, "-_.@")) ||
        (port && (!parse_count(port, &number) || number < 1 || number > UINT16_MAX)))
        return dt_fail(err, DT_EUSAGE, "[USER@]HOST[:PORT], such as me@box1:2222",
                       "'%s' is not an SSH address", machine->id);
    machine->ssh_routes[0] = (struct ssh_route){host, (int)number};
    machine->ssh_route_count = 1;
    return 0;
}
