/* `dtrain-agent ask-login`, which the agent runs under a subreaper to learn what a login gets. */
#pragma once

#define ASK_LOGIN_COMMAND "ask-login"

/* How much of a login the agent lacks, which depends on what started it. */
enum login_need {
    LOGIN_NOTHING,
    LOGIN_FUNCTIONS, /* it was typed in the user's shell, which hands down all else */
    LOGIN_ADDITIONS, /* a scheduler has chosen its variables, and those stay */
    LOGIN_IN_IMAGE,  /* all, but a profile that resets the PATH does not undo the image's */
    LOGIN_ALL,       /* by sshd or a boot script */
};

/* Prints a `struct answer`. If there are functions, it writes them to `functions_path`, which the
 * answer's BASH_ENV then names. */
int login_ask(const char *agent, enum login_need need, const char *functions_path);
