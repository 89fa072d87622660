"""The words that tool names are made of, by what they say about a tool's effect."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


READING = words("""
    get fetch find lookup read describe retrieve show inspect browse explain compare calculate calc
    count summarize summarise whoami grep glob ls cat validate explore peek estimate enumerate
    suggest think recall locate
""")
"""Verbs that read."""

READING_OR_NOUN = words("list search query view check preview diff compute")
"""They read too, but also name things that get changed: `list_archive`, `search_replace`."""

REPORTS = words("""
    status info information details detail history logs stats statistics metrics summary overview
    docs documentation help schema tree usage exists weather forecast balance chart trend breakdown
    calculator kpi availability health
""")
"""Nouns that, in a name with no verb, name something to look at: `git_status`, `order_details`."""

WHOLE_NAMES = words("git_log git_blame final_answer finish wait sleep echo now current_time wait_for pwd")
"""Harmless exactly as they stand."""

REMOVING = words("""
    delete del remove rm rmdir destroy purge erase wipe truncate kill terminate revoke uninstall
    cancel discard prune evict unlink flush nuke shred expunge teardown deprovision forget unregister
    deregister cleanup obliterate
""")
REMOVING_OR_NOUN = words("drop clear reset trash void ban clean empty rollback revert expire")

CHANGING = words("""
    create add insert upsert send write save modify replace append prepend submit publish unpublish
    enable disable activate deactivate assign unassign approve reject accept decline invite notify
    pay buy sell reserve subscribe unsubscribe enroll rename move attach detach apply mark dismiss
    reopen restart reboot shutdown suspend resume pause restore recreate regenerate rotate renew
    provision configure install migrate reply respond broadcast tweet withdraw increment decrement
    toggle manage mutate alter put grant unlock unblock unfollow unstar unpin unarchive unmute
    reschedule reorder reassign resend rerun retry redeploy rebuild refresh reload initiate initialize
    confirm acknowledge ack consume dequeue enqueue pop acquire allocate redeem escalate promote demote
    upgrade downgrade login logout signin signout signup checkin register authorize authenticate
    emit dispatch generate make mkdir click navigate fill press hover drag swipe tap finalize fulfill
    join leave kick connect disconnect mount unmount persist overwrite duplicate clone remember
    memorize settle disburse reimburse remit mint burn convert autofix setup set unset adjust
    complete uncomplete finish resolve abort interact launch spawn invalidate reindex ingest embed
    rebase squash amend snooze postpone deliver hire enforce increase decrease lower raise
""")
"""Verbs that change something wherever they stand in a name."""

CHANGING_OR_NOUN = words("""
    update edit change post patch push charge refund transfer deposit purchase checkout deploy upload
    download import export sync start stop close open merge commit fork archive share schedule trigger
    lock block follow star pin mute like vote react sign copy store record log track flag scale
    ship place claim bid trade swap exchange return forward fix format build print capture bill debit
    credit wire fund tip donate switch select use turn play release rate book call text dial ping
    touch link backup stage stash bump hold cache init new end scan crawl label tag screenshot
""")
"""They change something when they lead (`refund_order`), and are nouns after a reader (`get_refund`)."""

NOUN_OR_CHANGING = words("""
    order issue email mail message comment invoice file report request pull review alert sms page
    contact document draft note ticket process plan queue
""")
"""Nouns unless nothing else in the name is a verb: `order_lookup` reads, `order_pizza` does not."""

RUNNING = words("execute exec eval evaluate invoke perform do bash shell terminal repl handle delegate")
RUNNING_OR_NOUN = words("run test ask analyze analyse")
"""What these do depends on their arguments."""

FREE_FORM = words("sql db database graphql postgres postgresql mysql sqlite cypher raw")
"""A `query` to one of these may be any statement."""

FILES = words("file files dir directory folder notebook")
FILE_VERBS = words("write edit create save append replace mkdir touch patch move copy rename insert")
ELSEWHERE = words("drive cloud remote s3 bucket dropbox github gitlab slack ftp sftp or")
"""With one of these, a file is not in the workspace."""

JOINERS = words("and or then plus")
PHRASES = {
    ("look", "up"): "lookup",
    ("word", "press"): "wordpress",
    ("check", "in"): "checkin",
    ("check", "into"): "checkin",
    ("check", "out"): "checkout",
    ("check", "off"): "mark",
    ("log", "in"): "login",
    ("log", "out"): "logout",
    ("sign", "in"): "signin",
    ("sign", "up"): "signup",
    ("set", "up"): "setup",
    ("top", "up"): "deposit",
    ("shut", "down"): "shutdown",
    ("roll", "back"): "rollback",
    ("tear", "down"): "teardown",
    ("opt", "in"): "subscribe",
    ("opt", "out"): "unsubscribe",
    ("as", "read"): "mark",
    ("count", "up"): "increment",
    ("count", "down"): "decrement",
    ("for", "sale"): "sell",
}
