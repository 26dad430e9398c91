#pragma once
int report(bool fine);
