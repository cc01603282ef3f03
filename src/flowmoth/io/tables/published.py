"""What is known of the public intrusion tables: their columns, units, leaks and families."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from flowmoth.core.schema import Feature, name_key
from flowmoth.io.tables.cells import parse_number
from flowmoth.io.tables.table import Row, Table

ADDRESS = "addresses"
TIME = "times"
IDENTIFIER = "identifiers"
SOURCE_PORT = "source ports"
SECOND_LABEL = "other forms of the label"
DIFFICULTY = "difficulty scores, which give the label away"
COPY = "copies of another column"
CATEGORY = "category"

_MIN_KNOWN_COLUMNS = 6


@dataclass(frozen=True)
class Published:
    """One family of tables. Names are given as `key` returns them."""

    title: str
    units: Mapping[str, str]
    """A pattern of feature names -> their unit, or CATEGORY. The first match counts."""
    signature: str
    """A pattern of names that few other tables have."""
    labels: tuple[str, ...]
    """The label columns, the most detailed first."""
    left_out: Mapping[str, str]
    """A pattern of names -> why they are no features."""
    families: Mapping[str, str | None] = field(default_factory=dict)
    """A pattern of labels, in lower case -> their family. None stands for unlabelled."""
    key: Callable[[str], str] = name_key
    """Maps the names that releases give one column to one string."""

    def feature(self, name: str) -> Feature | None:
        unit = _lookup(self.units, self.key(name))
        if unit is None:
            return None
        return Feature(name, "category") if unit == CATEGORY else Feature(name, unit=unit)

    def why_left_out(self, name: str) -> str | None:
        key = self.key(name)
        return SECOND_LABEL if key in self.labels else _lookup(self.left_out, key)

    def family(self, label: str) -> str | None:
        matches = (
            f for pattern, f in self.families.items() if re.fullmatch(pattern, label.lower())
        )
        return next(matches, label)


def _lookup(patterns: Mapping[str, str], key: str) -> str | None:
    return next((value for pattern, value in patterns.items() if re.fullmatch(pattern, key)), None)


KDD_COLUMNS = """
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot
    num_failed_logins logged_in num_compromised root_shell su_attempted num_root num_file_creations
    num_shells num_access_files num_outbound_cmds is_host_login is_guest_login count srv_count
    serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate
    srv_diff_host_rate dst_host_count dst_host_srv_count dst_host_same_srv_rate
    dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
    dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
    label difficulty
""".split()  # noqa: SIM905

KDD = Published(
    "KDD Cup 99 or NSL-KDD",
    units={
        "protocol type|service|flag": CATEGORY,
        "duration": "s",
        "(src|dst) bytes": "bytes",
        "(dst host )?(srv )?count": "connections",
        "|".join(map(name_key, KDD_COLUMNS[:41])): "",
    },
    signature="|".join(map(name_key, KDD_COLUMNS[6:41])),
    labels=("attack type", "attack", "label", "labels", "class", "outcome", "target", "xattack"),
    left_out={"difficulty.*|level|score|last flag|success pred": DIFFICULTY},
    families={
        "back|land|neptune|pod|smurf|teardrop|apache2|mailbomb|processtable|udpstorm": "dos",
        "ipsweep|nmap|portsweep|satan|mscan|saint": "probe",
        "ftp_write|guess_passwd|imap|multihop|phf|spy|warezclient|warezmaster|named|sendmail"
        "|snmpgetattack|snmpguess|worm|xlock|xsnoop": "r2l",
        "buffer_overflow|loadmodule|perl|rootkit|httptunnel|ps|sqlattack|xterm": "u2r",
    },
)

UNSW_COLUMNS = """
    id dur proto service state spkts dpkts sbytes dbytes rate sttl dttl sload dload sloss dloss
    sinpkt dinpkt sjit djit swin stcpb dtcpb dwin tcprtt synack ackdat smean dmean trans_depth
    response_body_len ct_srv_src ct_state_ttl ct_dst_ltm ct_src_dport_ltm ct_dst_sport_ltm
    ct_dst_src_ltm is_ftp_login ct_ftp_cmd ct_flw_http_mthd ct_src_ltm ct_srv_dst is_sm_ips_ports
    attack_cat label
""".split()  # noqa: SIM905

# The four full files, with the training set's names where the two differ.
UNSW_FULL_COLUMNS = """
    srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service sload dload
    spkts dpkts swin dwin stcpb dtcpb smean dmean trans_depth response_body_len sjit djit stime
    ltime sinpkt dinpkt tcprtt synack ackdat is_sm_ips_ports ct_state_ttl ct_flw_http_mthd
    is_ftp_login ct_ftp_cmd ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm ct_src_dport_ltm
    ct_dst_sport_ltm ct_dst_src_ltm attack_cat label
""".split()  # noqa: SIM905

_UNSW_ALIASES = {
    "smeansz": "smean",
    "dmeansz": "dmean",
    "res bdy len": "response body len",
    "sintpkt": "sinpkt",
    "dintpkt": "dinpkt",
}

UNSW = Published(
    "UNSW-NB15",
    units={
        "proto|service|state": CATEGORY,
        "dur|tcprtt|synack|ackdat": "s",
        "[sd](inpkt|jit)": "ms",
        "[sd](pkts|loss)": "packets",
        "[sd](bytes|mean|win)|response body len": "bytes",
        "[sd]load": "bits/s",
        "rate": "packets/s",
        "ct (srv .*|.* ltm)": "connections",
        "|".join(map(name_key, [*UNSW_COLUMNS[1:-2], "dsport"])): "",
    },
    signature="[sd](ttl|load|loss|inpkt|jit|tcpb|mean)|ct .*|tcprtt|synack|ackdat",
    labels=("attack cat", "label"),
    left_out={"id": IDENTIFIER, "(src|dst)ip": ADDRESS, "sport": SOURCE_PORT, "[sl]time": TIME},
    families={"backdoors?": "Backdoor"},
    key=lambda name: _UNSW_ALIASES.get(name_key(name), name_key(name)),
)

_CIC_WORDS = {
    **dict.fromkeys(("pkt", "pkts", "packets"), "packet"),
    **dict.fromkeys(("b", "blk"), "bulk"),
    "tot": "total",
    "totlen": "total length",
    "len": "length",
    "byts": "bytes",
    "of": "",
    "forward": "fwd",
    "backward": "bwd",
    "source": "src",
    "destination": "dst",
    "cnt": "count",
    "average": "avg",
    "segment": "seg",
    "var": "variance",
    "cwe": "cwr",
}


def _cic_key(name: str) -> str:
    """The name's words in one spelling and sorted: releases abbreviate and reorder them."""
    words = (_CIC_WORDS.get(word, word) for word in re.findall(r"[^\W_]+", name.casefold()))
    return " ".join(sorted(" ".join(words).split()))


def _with_words(*words: str) -> str:
    return "".join(rf"(?=.*\b({word})\b)" for word in words) + ".*"


CIC = Published(
    "CIC-IDS",
    units={
        "protocol|code icmp|icmp type": CATEGORY,
        _with_words("iat|duration|active|idle|time"): "\u00b5s",
        _with_words("bytes", "s") + "|" + _with_words("bulk", "rate"): "bytes/s",
        _with_words("packet", "s"): "packets/s",
        _with_words("variance|flags?|ratio") + "|dst port": "",
        _with_words("length|size|bytes"): "bytes",
        _with_words("packet"): "packets",
    },
    signature=_with_words("fwd|bwd|iat", "mean|std|max|min|total"),
    labels=("label",),
    left_out={
        "(flow )?id": IDENTIFIER,
        "(dst|external) ip|ip src": ADDRESS,
        "port src": SOURCE_PORT,
        "timestamp": TIME,
        "attempted category": SECOND_LABEL,
        r"\d+ (duplicated )?fwd header length": COPY,
    },
    families={
        ".* - attempted": None,
        "ddos.*": "DDoS",
        "dos.*": "DoS",
        "web attack.*|brute force -(web|xss)|sql injection": "Web Attack",
        "(ftp|ssh)-(patator|bruteforce)": "Brute Force",
        "bot(net.*)?": "Botnet",
        "infilte?ration.*": "Infiltration",
        "portscan": "PortScan",
    },
    key=_cic_key,
)
_CIC_COLUMNS = """
    dst port, protocol, icmp code, icmp type, flow duration, total tcp flow time, down up ratio,
    flow bytes s, flow packets s, {side} packets s, total {side} packets, total length {side}
    packets, {side} packet length {measure}, packet length {measure}, flow iat {measure}, {side} iat
    {measure}, active {measure}, idle {measure}, {side} psh flags, {side} urg flags, {side} rst
    flags, {side} header length, fin flag count, syn flag count, rst flag count, psh flag count, ack
    flag count, urg flag count, cwr flag count, ece flag count, avg packet size, {side} seg size
    avg, {side} seg size min, {side} bytes bulk avg, {side} packets bulk avg, {side} bulk rate avg,
    subflow {side} packets, subflow {side} bytes, {side} init win bytes, {side} act data packets
"""
_CIC_KEYS = frozenset(
    _cic_key(name.format(side=side, measure=measure))
    for name in _CIC_COLUMNS.split(",")
    for side in ("fwd", "bwd")
    for measure in ("min", "max", "mean", "std", "total", "variance")
)
_CIC_WHOLE_MICROSECONDS = "duration flow|.*iat (max|min|total)"
_MOST_OF_CIC = 60


def _is_cic(table: Table) -> bool:
    """Other flow meters borrow CICFlowMeter's names, but neither its units nor its labels."""
    keys = [_cic_key(name) for name in table.columns]
    named = zip(table.columns, keys, strict=True)
    own = sum(key in _CIC_KEYS or bool(CIC.why_left_out(name)) for name, key in named)
    if own < min(0.85 * len(keys), _MOST_OF_CIC):
        return False
    times = [at for at, key in enumerate(keys) if re.fullmatch(_CIC_WHOLE_MICROSECONDS, key)]
    cells = [row[at] for row in table.sample_rows() for at in times if at < len(row)]
    return not any(map(_is_fraction, cells))


def _is_fraction(cell: str) -> bool:
    readings = [number for mark in ".," if (number := parse_number(cell, mark)) is not None]
    return bool(readings) and all(number % 1 > 0 for number in readings)


NETFLOW = Published(
    "NetFlow features",
    units={
        "protocol|l7 proto|.*tcp flags|icmp .*type|dns query type|ftp command ret code": CATEGORY,
        ".* second bytes": "bytes/s",
        ".* throughput": "bits/s",
        "num pkts .*|.*(in|out) pkts": "packets",
        ".*(in|out) bytes|.* flow pkt|.* pkt len|tcp win .*": "bytes",
        "flow duration milliseconds|duration (in|out)|.* iat .*": "ms",
        "dns ttl answer": "s",
        "(min|max) ttl|l4 dst port": "",
    },
    signature="(in|out) (bytes|pkts)|l4 .* port|l7 proto|.*tcp flags|flow duration milliseconds",
    labels=("attack", "label"),
    left_out={
        "ipv[46] (src|dst) addr": ADDRESS,
        "l4 src port": SOURCE_PORT,
        "flow (start|end) milliseconds": TIME,
        "dns query id|dataset": IDENTIFIER,
    },
)


def recognise(table: Table) -> tuple[Table, Published | None]:
    """The published set that a table belongs to, and the table with that set's names if need be."""
    if table.is_numbered:
        names = _missing_header(len(table.columns), table.first_rows)
        table = replace(table, columns=names, has_header=True) if names else table
    for published in (KDD, UNSW, CIC, NETFLOW):
        keys = [published.key(name) for name in table.columns]
        if sum(bool(re.fullmatch(published.signature, key)) for key in keys) >= _MIN_KNOWN_COLUMNS:
            if published is KDD and keys[:41] == list(map(name_key, KDD_COLUMNS[:41])):
                return _with_kdd_ending(table), KDD
            if published is not CIC or _is_cic(table):
                return table, published
    return table, None


def _with_kdd_ending(table: Table) -> Table:
    """KDD's last two columns were published without names, so everyone makes up their own."""
    ending = [name_key(name) for name in table.columns[41:]]
    if len(ending) in (1, 2) and not any(KDD.why_left_out(name) for name in ending):
        return replace(table, columns=table.columns[:41] + KDD_COLUMNS[41 : len(table.columns)])
    return table


def _missing_header(width: int, rows: Sequence[Row]) -> list[str] | None:
    def holds(position: int, pattern: str) -> bool:
        cells = [row[position].strip(" '\"") for row in rows if position < len(row)]
        return sum(bool(re.fullmatch(pattern, cell, re.I)) for cell in cells) > len(rows) / 2

    states = "FIN|INT|CON|REQ|RST|ACC|CLO|ECO|URH"
    if 41 <= width <= 43 and holds(1, "tcp|udp|icmp") and holds(3, "S[FH0-3]|REJ|RST.*|OTH"):
        return KDD_COLUMNS[:width]
    if width in (43, 45) and holds(0, r"\d+") and holds(2, "[a-z].*") and holds(4, states):
        return UNSW_COLUMNS[:width]
    if width in (47, 49) and holds(0, r"(\d+\.){3}\d+") and holds(5, states):
        return UNSW_FULL_COLUMNS[:width]
    return None
